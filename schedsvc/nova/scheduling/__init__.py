"""The steps of a `select_destinations` call. Start with `operation`."""
