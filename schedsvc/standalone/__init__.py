"""`schedsvc serve`: a whole scheduler, with its own RPC API."""
