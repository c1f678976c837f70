"""Find the front end that a configuration or a snapshot belongs to."""
