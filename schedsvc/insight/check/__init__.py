"""The checks that `schedsvc check` runs."""
