"""Cinder's own tables."""
