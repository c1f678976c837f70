"""The front end that takes the place of nova-scheduler."""
