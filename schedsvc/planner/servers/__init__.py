"""Compute hosts and their servers, as the planner sees them."""
