"""The front end that takes the place of cinder-scheduler."""
