"""Compute hosts and requests, and the filters and weighers that match them. This package does no I/O."""
