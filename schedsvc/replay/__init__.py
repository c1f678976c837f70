"""Replay a history of requests on a snapshot, and compare settings on it."""
