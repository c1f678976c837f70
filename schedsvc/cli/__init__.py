"""The `schedsvc` command."""
