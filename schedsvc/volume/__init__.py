"""Pools, their reports, and the rules that place volumes on them. No I/O."""
