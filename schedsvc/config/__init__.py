"""Options and plugin loading, shared by the daemons and the command line."""
