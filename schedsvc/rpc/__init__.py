"""Serving and sending over oslo.messaging."""
