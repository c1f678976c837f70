"""Read a standalone service for the `schedsvc` command. Nothing here writes."""
