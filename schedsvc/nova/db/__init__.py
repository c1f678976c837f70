"""Queries on Nova's API and cell databases."""
