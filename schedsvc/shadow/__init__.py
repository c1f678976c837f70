"""Shadow mode, which compares our decisions with the stock scheduler's and never writes to the cloud."""
