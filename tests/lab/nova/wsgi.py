"""The entry point for gunicorn. It runs in Nova's environment."""

import importlib
import sys


def load(module):
    # OpenStack's applications parse the command line, which is gunicorn's.
    del sys.argv[1:]
    return importlib.import_module(module).application
