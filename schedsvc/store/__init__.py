"""The scheduler's own tables: capability reports, claims, the message journal and decision records."""
