"""Cinder for tests: a real cloud, and a rig that stands in for all of it but the broker and database."""
