"""Volume filters and weighers that Cinder does not have. None is enabled by default."""
