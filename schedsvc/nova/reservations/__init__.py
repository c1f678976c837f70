"""Servers in flight: the reservations that all replicas share, and how each ends."""
