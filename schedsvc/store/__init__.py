"""Our own tables: reports, claims and decisions."""
