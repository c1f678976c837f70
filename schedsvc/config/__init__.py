"""Read options and load plugins, for both the services and the command line."""
