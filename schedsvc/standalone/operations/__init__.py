"""One class for each method of the RPC API."""
