"""The stock compute weighers."""
