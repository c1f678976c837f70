"""Give Nova's or Cinder's code the process that it expects: its options in `cfg.CONF`, and its databases."""

import argparse
import contextlib
import warnings
from collections.abc import Iterator
from importlib import import_module

import oslo_messaging
from oslo_config import cfg
from oslo_log import log as oslo_log

# In this order, and before the files are parsed, because some of them register command-line options.
_MODULES = {
    "nova": ("nova.conf", "nova.objects"),
    "cinder": ("cinder.common.config", "cinder.objects"),
}

_theirs = cfg.ConfigOpts()
_started: set[str] = set()
_sources: list[list[str]] = []


@contextlib.contextmanager
def quiet_imports() -> Iterator[None]:
    """Their dependencies warn of deprecations that an operator can do nothing about."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


@contextlib.contextmanager
def undone_on_error() -> Iterator[None]:
    """A reload that fails must leave the running plugins their old values."""
    before = _theirs._namespace
    try:
        yield
    except BaseException:
        if before is not None:
            _theirs._namespace = before
            _theirs.register_opts([])  # Empties the cache of values.
        raise


def option_names() -> set[tuple[str, str]]:
    """The section and name of each option that their code has registered."""
    groups = {"DEFAULT": _theirs._opts, **{name: group._opts for name, group in _theirs._groups.items()}}
    return {(section, name) for section, options in groups.items() for name in options}


def _file_arguments(conf: cfg.ConfigOpts) -> list[str]:
    """Only the command line knows how files and folders were interleaved, and the last one wins."""
    parser = argparse.ArgumentParser(add_help=False)
    for flag in ("--config-file", "--config-dir"):
        parser.add_argument(flag, dest="found", action="append", type=f"{flag}={{}}".format)
    return parser.parse_known_args(conf._args or [])[0].found or []


def _read_files(service: str, conf: cfg.ConfigOpts) -> None:
    arguments, files, folders = sources = [
        _file_arguments(conf),
        list(conf.default_config_files),
        list(conf.default_config_dirs),
    ]
    # A reload swaps the values in one step, where parsing afresh leaves a moment with none.
    if sources != _sources or not _theirs.reload_config_files():
        _theirs(arguments, project=service, default_config_files=files, default_config_dirs=folders)
        _sources[:] = sources


def _use_native_threads() -> None:
    with contextlib.suppress(ImportError):  # Older releases have no choice of backend.
        backend = import_module("oslo_service.backend")
        backend.init_backend(backend.BackendType.THREADING)


def _open_nova_databases() -> None:
    """Nothing connects until a plugin asks. Cinder's database finds its options by itself."""
    # This registers transport_url, from which the cells' addresses are filled in.
    oslo_messaging.TransportURL.parse(_theirs)
    if profiler := import_module("nova.config").profiler:
        profiler.set_defaults(_theirs)
    for module in ("nova.db.main.api", "nova.db.api.api"):
        import_module(module).configure(_theirs)


def start(service: str, conf: cfg.ConfigOpts) -> None:
    """Once to set up, and again at each reload.

    Their options and ours have the same names and different definitions, so they cannot share one object.
    Ours is always passed by hand, which leaves the global name free for theirs.
    """
    if service in _started:
        _read_files(service, conf)
        return
    if cfg.CONF is not _theirs:
        cfg.CONF = _theirs
        oslo_log.register_options(_theirs)
    _theirs.clear()
    _sources.clear()
    with quiet_imports():
        _use_native_threads()
        for module in _MODULES[service]:
            import_module(module)
        import_module(f"{service}.objects").register_all()
        _read_files(service, conf)
        if service == "nova":
            _open_nova_databases()
    _started.add(service)
