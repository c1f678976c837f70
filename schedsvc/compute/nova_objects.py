"""The format of Nova's versioned objects, and the newest Nova service version that is supported."""

from schedsvc.engine.envelopes import Objects

OBJECTS = Objects("nova_object", "nova")
SERVICE_VERSION = 74
