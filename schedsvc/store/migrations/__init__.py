"""Alembic migrations for the scheduler's tables."""
