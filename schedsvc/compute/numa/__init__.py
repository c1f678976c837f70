"""Fit a guest's NUMA cells to a host's."""
