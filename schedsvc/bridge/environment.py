"""Set up the process as Nova's or Cinder's code expects: its options in `cfg.CONF`, and its databases."""

import argparse
import contextlib
import warnings
from collections.abc import Iterator
from importlib import import_module

import oslo_messaging
from oslo_config import cfg
from oslo_log import log as oslo_log

# Import these in order and before parsing the files, because some register command-line options.
_MODULES = {"nova": ("nova.conf", "nova.objects"), "cinder": ("cinder.common.config", "cinder.objects")}

_stock_conf = cfg.ConfigOpts()
_started: set[str] = set()
_sources: list[list[str]] = []


@contextlib.contextmanager
def quiet_imports() -> Iterator[None]:
    """Hide deprecation warnings from Nova's and Cinder's dependencies, which an operator cannot act on."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


@contextlib.contextmanager
def undone_on_error() -> Iterator[None]:
    """Restore the previous option values if a reload fails, so that the running plugins keep them."""
    before = _stock_conf._namespace
    try:
        yield
    except BaseException:
        if before is not None:
            _stock_conf._namespace = before
            _stock_conf.register_opts([])  # Empties the cache of values.
        raise


def option_names() -> set[tuple[str, str]]:
    """Return the section and name of each option that Nova, Cinder or a site plugin has registered."""
    groups = {
        "DEFAULT": _stock_conf._opts,
        **{name: group._opts for name, group in _stock_conf._groups.items()},
    }
    return {(section, name) for section, options in groups.items() for name in options}


def _file_arguments(conf: cfg.ConfigOpts) -> list[str]:
    """Return the file and directory arguments in their original order, because the last one wins."""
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
    if sources != _sources or not _stock_conf.reload_config_files():
        _stock_conf(arguments, project=service, default_config_files=files, default_config_dirs=folders)
        _sources[:] = sources


def _use_native_threads() -> None:
    with contextlib.suppress(ImportError):  # Older releases have no choice of backend.
        backend = import_module("oslo_service.backend")
        backend.init_backend(backend.BackendType.THREADING)


def _open_nova_databases() -> None:
    """Configure Nova's databases, which connect on first use. Cinder's database configures itself."""
    # This registers transport_url, from which the cells' addresses are filled in.
    oslo_messaging.TransportURL.parse(_stock_conf)
    if profiler := import_module("nova.config").profiler:
        profiler.set_defaults(_stock_conf)
    for module in ("nova.db.main.api", "nova.db.api.api"):
        import_module(module).configure(_stock_conf)


def start(service: str, conf: cfg.ConfigOpts) -> None:
    """Import and configure Nova or Cinder on the first call, and read the files again on later calls.

    Their options and ours have the same names but different definitions, so they need separate objects.
    Ours is always passed explicitly, which leaves the global `cfg.CONF` free for theirs.
    """
    if service in _started:
        _read_files(service, conf)
        return
    if cfg.CONF is not _stock_conf:
        cfg.CONF = _stock_conf
        oslo_log.register_options(_stock_conf)
    _stock_conf.clear()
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
