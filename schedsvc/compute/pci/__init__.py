"""Match PCI requests to a host's pools of free devices."""
