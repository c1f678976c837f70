"""The part of shadow mode that is specific to nova-scheduler."""
