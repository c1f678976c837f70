"""Translate a request into a Placement query for allocation candidates. This package does no I/O."""
