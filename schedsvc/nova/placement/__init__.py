"""Read allocation candidates from Placement, and write allocations to it."""
