"""The stock compute filters."""
