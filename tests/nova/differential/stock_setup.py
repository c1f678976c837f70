"""Load Nova as its scheduler would. It runs in Nova's environment."""

import contextlib
import inspect
import json
import logging
import sys
import warnings

from nova import monkey_patch

warnings.simplefilter("ignore")
logging.disable(logging.CRITICAL)
# Nova 31 has no such function, and 32 takes no backend. There, environment variables disable eventlet.
if patch := getattr(monkey_patch, "patch", None):
    patch(**({"backend": "threading"} if inspect.signature(patch).parameters else {}))

import nova.conf  # noqa: E402
from nova import objects  # noqa: E402

objects.register_all()
CONF = nova.conf.CONF
CONF([], default_config_files=[], default_config_dirs=[])


@contextlib.contextmanager
def configured(sections):
    names = [(name, group, value) for group, options in sections.items() for name, value in options.items()]
    for name, group, value in names:
        CONF.set_override(name, value, None if group == "DEFAULT" else group)
    try:
        yield
    finally:
        for name, group, _ in names:
            CONF.clear_override(name, None if group == "DEFAULT" else group)


def flavor(given):
    usual = {"id": 1, "flavorid": "f", "rxtx_factor": 1.0, "vcpu_weight": 0, "disabled": False}
    return objects.Flavor(**usual, is_public=True, description=None, **given)


def answer_all(answer):
    with open(sys.argv[1]) as cases, open(sys.argv[2], "w") as answers:
        for line in cases:
            print(json.dumps(answer(json.loads(line)), default=list), file=answers)
