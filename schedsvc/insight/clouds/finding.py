"""Tell which service a set of configuration files is for."""

import importlib
from collections.abc import Sequence
from pathlib import Path

import sqlalchemy as sa
from oslo_config import cfg

from schedsvc.config import loading
from schedsvc.config.loading import ConfigError
from schedsvc.insight.clouds.base import Cloud, is_unborn
from schedsvc.store import database

Sections = dict[str, dict[str, list[str]]]

_USUAL_FILES = {
    "cinder": "/etc/cinder/cinder.conf",
    "nova": "/etc/nova/nova.conf",
    "standalone": "/etc/schedsvc/schedsvc.conf",
}
_NOVA_SECTIONS = {"api_database", "placement"}
_CINDER_OPTIONS = {
    "enabled_backends",
    "auth_strategy",
    "rootwrap_config",
    "api_paste_config",
    "osapi_volume_listen",
}


def files_of(conf: cfg.ConfigOpts) -> list[Path]:
    folders = (Path(folder).expanduser() for folder in conf.config_dirs)
    listed = [Path(name).expanduser() for name in conf.config_file]
    return listed + [path for folder in folders for path in sorted(folder.glob("*.conf"))]


def as_written(conf: cfg.ConfigOpts) -> Sections:
    """Every option in the files, known or not. The files have been parsed once already."""
    merged: Sections = {}
    for path in files_of(conf):
        sections: Sections = {}
        cfg.ConfigParser(str(path), sections).parse()
        for name, options in sections.items():
            merged.setdefault(name if name == "DEFAULT" else name.lower(), {}).update(options)
    return merged


def _by_tables(conf: cfg.ConfigOpts) -> str | None:
    try:
        conf.register_opts(database.OPTIONS, group="database")
        engine = database.connect(conf)
        tables = [] if is_unborn(engine) else sa.inspect(engine).get_table_names()
        engine.dispose()
    except (ConfigError, cfg.Error, ValueError, sa.exc.SQLAlchemyError):
        return None
    return "cinder" if "volumes" in tables else "standalone" if "schedsvc_decisions" in tables else None


def _guess(argv: Sequence[str], online: bool) -> str:
    if not argv:
        present = [name for name, path in _USUAL_FILES.items() if Path(path).exists()]
        if len(present) != 1:
            found = (
                f"this host has files for {' and '.join(present)}"
                if present
                else "none is in the usual places"
            )
            raise ConfigError(f"name a configuration with --config-file or --service; {found}")
        return present[0]
    conf = cfg.ConfigOpts()
    loading.parse(conf, argv, default_config_files=[], default_config_dirs=[])
    sections = as_written(conf)
    if _NOVA_SECTIONS & sections.keys():
        return "nova"
    if online and (known := _by_tables(conf)):
        return known
    if _CINDER_OPTIONS & sections.get("DEFAULT", {}).keys():
        return "cinder"
    url = sections.get("database", {}).get("connection", [""])[-1]
    for words in ([path.name for path in files_of(conf)], [url.rpartition("/")[2]]):
        for word, service in (*((name, name) for name in _USUAL_FILES), ("schedsvc", "standalone")):
            if any(word in each.lower() for each in words):
                return service
    return "nova" if "filter_scheduler" in sections and "database" not in sections else "cinder"


def open_cloud(argv: Sequence[str], service: str | None = None, online: bool = True) -> Cloud:
    """`argv` holds --config-file and --config-dir. Unless `online`, no server is asked."""
    service = service or _guess(argv, online)
    cloud: Cloud = getattr(importlib.import_module(f"{__package__}.{service}"), service.capitalize())(argv)
    return cloud
