"""Tests of schedsvc. docs/internals/testing.md says how to run them."""
