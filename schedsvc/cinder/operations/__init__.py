"""One class for each method of the scheduler RPC API."""
