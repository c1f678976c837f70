"""Filter, weigh and pick, for any kind of host. No I/O and no global configuration."""
