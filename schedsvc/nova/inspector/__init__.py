"""Read a live Nova for the `schedsvc` command. Nothing here writes."""
