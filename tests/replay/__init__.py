"""Histories: reading, replaying, exporting and tuning."""
