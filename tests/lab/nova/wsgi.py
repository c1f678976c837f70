"""The entry point for gunicorn. It runs in Nova's environment."""

import importlib
import sys
from importlib.metadata import entry_points

# Before 2025.1, most services had a script in place of the module.
SCRIPTS = {
    "keystone.wsgi.api": "keystone-wsgi-public",
    "placement.wsgi.api": "placement-api",
    "glance.wsgi.api": "glance-wsgi-api",
    "nova.wsgi.osapi_compute": "nova-api-wsgi",
}


def load(module):
    # OpenStack's applications parse the command line, which is gunicorn's.
    del sys.argv[1:]
    for script in entry_points(group="wsgi_scripts", name=SCRIPTS[module]):
        return script.load()()
    return importlib.import_module(module).application
