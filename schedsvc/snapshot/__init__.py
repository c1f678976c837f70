"""The case file format, and sandboxes that decide requests on a copy of a fleet. Nothing here does I/O."""
