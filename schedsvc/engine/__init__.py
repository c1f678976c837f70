"""Filter, weigh and select hosts of any kind. This package does no I/O and reads no global options."""
