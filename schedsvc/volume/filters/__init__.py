"""The built-in volume filters."""
