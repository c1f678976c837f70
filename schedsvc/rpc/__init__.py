"""Receive and send RPC messages and notifications through oslo.messaging."""
