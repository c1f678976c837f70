"""Queries on Cinder's own tables."""
