"""Private servers and clouds on the loopback interface, for tests against the real thing."""
