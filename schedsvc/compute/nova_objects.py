"""Nova's versioned objects, and the newest of its service versions that we know."""

from schedsvc.engine.envelopes import Objects

OBJECTS = Objects("nova_object", "nova")
SERVICE_VERSION = 74
