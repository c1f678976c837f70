"""A read-only web view of a cloud, in a process of its own."""
