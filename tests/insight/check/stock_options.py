"""Print the options and the scheduler plugins of the Cinder or Nova in whose environment this runs."""

import importlib
import json
import re
import sys
from importlib.metadata import entry_points
from pathlib import Path

service = sys.argv[1]
if service == "nova":
    from nova import monkey_patch

    monkey_patch.patch(backend="threading")
importlib.import_module(f"{service}.objects").register_all()

LIBRARIES = ("oslo.db", "oslo.log", "oslo.messaging", "oslo.cache", "oslo.policy", "oslo.concurrency")
NAMESPACES = {"nova.conf", *LIBRARIES, "oslo.service.service", "keystonemiddleware.auth_token"}

options = {
    (getattr(group, "name", group) or "DEFAULT", option.dest)
    for entry in entry_points(group="oslo.config.opts")
    if entry.name in NAMESPACES
    for group, listed in entry.load()()
    for option in listed
}
if service == "nova":
    from nova.scheduler import filters, weights

    plugins = {"filters": filters.all_filters(), "weighers": weights.all_weighers()}
else:
    # Cinder's own list imports every driver's libraries, so its source is searched instead.
    folder = Path(importlib.import_module("cinder").__file__).parent
    sources = (path.read_text() for path in folder.rglob("*.py") if "tests" not in path.parts)
    found = {name for text in sources for name in re.findall(r"""\wOpt\(\s*['"]([\w-]+)""", text)}
    options |= {("DEFAULT", name.replace("-", "_")) for name in found}
    groups = {"filters": "cinder.scheduler.filters", "weighers": "cinder.scheduler.weights"}
    plugins = {role: [each.load() for each in entry_points(group=group)] for role, group in groups.items()}
names = {role: sorted({each.__name__ for each in classes}) for role, classes in plugins.items()}
print(json.dumps({"options": sorted(options), **names}))
