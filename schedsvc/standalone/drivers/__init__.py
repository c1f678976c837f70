"""The drivers that only the standalone service runs."""
