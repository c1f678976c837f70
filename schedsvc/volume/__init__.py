"""Storage pools, capability reports, and the volume filters and weighers. This package does no I/O."""
