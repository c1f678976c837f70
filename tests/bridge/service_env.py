"""Run our code in a service's own environment, as if schedsvc had been installed there."""

import sysconfig
from pathlib import Path

ROOT = Path(__file__).parents[2]
SITE = Path(__file__).with_name("site")


def site_variables():
    return {"PYTHONPATH": f"{SITE}:{ROOT}"}


def python_beside(env, code):
    """Our own environment comes last on the path, so it supplies only what the service's lacks."""
    ours = sysconfig.get_path("purelib")
    return [env / "bin/python", "-c", f"import site, sys; site.addsitedir({ours!r}); {code}"]


def command_beside(env, module):
    return python_beside(env, f"from {module} import main; sys.exit(main())")
