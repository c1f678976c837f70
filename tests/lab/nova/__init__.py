"""A real Nova cloud on loopback, and simulated hosts behind a real Placement."""
