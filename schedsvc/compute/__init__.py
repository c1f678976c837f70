"""Compute hosts and requests, and the rules that match them. No I/O."""
