"""The configuration of a case."""

from schedsvc.insight.cases import configuration

__all__ = ["configuration"]
