"""Watch a stock scheduler, and compare its choices with ours. Nothing here writes to the cloud."""
