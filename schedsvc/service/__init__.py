"""What every daemon needs around the engine: the request loop, background work and logging."""
