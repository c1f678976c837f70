"""The serialization format of Cinder's versioned objects."""

from schedsvc.engine.envelopes import Objects

OBJECTS = Objects("versioned_object", "cinder")
