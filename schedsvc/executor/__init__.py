"""Carry out a plan through the compute and volume APIs."""
