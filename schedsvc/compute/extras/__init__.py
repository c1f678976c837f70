"""Compute plugins that Nova does not have. None is enabled by default."""
