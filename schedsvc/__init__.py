"""A drop-in scheduler for OpenStack. Only `schedsvc.plugin` is a public module."""
