"""What `schedsvc check` looks at."""
