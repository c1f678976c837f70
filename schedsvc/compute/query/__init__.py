"""Turn a request into the query that asks Placement for candidates. No I/O."""
