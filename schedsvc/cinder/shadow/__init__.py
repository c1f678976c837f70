"""The part of shadow mode that is specific to cinder-scheduler."""
