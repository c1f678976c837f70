"""Tests of schedsvc. docs/testing.md says how to run them."""
