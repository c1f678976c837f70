"""Plugins that do I/O of their own."""
