"""Volume filters and weighers that Cinder lacks. None is on by default."""
