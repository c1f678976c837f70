"""Plugins that call external services."""
