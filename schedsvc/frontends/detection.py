"""Detect which service a set of configuration files is for."""

import pkgutil
from collections.abc import Sequence
from pathlib import Path

import sqlalchemy as sa
from oslo_config import cfg

from schedsvc.config import loading
from schedsvc.config.loading import ConfigError
from schedsvc.insight.check import conf_lines
from schedsvc.insight.check.conf_lines import files_of
from schedsvc.insight.inspector import Inspector, is_missing_sqlite_file
from schedsvc.store import database

_DEFAULT_FILES = {
    "cinder": "/etc/cinder/cinder.conf",
    "nova": "/etc/nova/nova.conf",
    "standalone": "/etc/schedsvc/schedsvc.conf",
}
_INSPECTORS = {
    "cinder": "schedsvc.cinder.inspector:CinderInspector",
    "nova": "schedsvc.nova.inspector.live:NovaInspector",
    "standalone": "schedsvc.standalone.inspector.live:StandaloneInspector",
}
_NOVA_SECTIONS = {"api_database", "placement"}
_CINDER_OPTIONS = {
    "enabled_backends",
    "auth_strategy",
    "rootwrap_config",
    "api_paste_config",
    "osapi_volume_listen",
}


def _by_tables(conf: cfg.ConfigOpts) -> str | None:
    try:
        conf.register_opts(database.OPTIONS, group="database")
        engine = database.connect(conf)
        tables = [] if is_missing_sqlite_file(engine) else sa.inspect(engine).get_table_names()
        engine.dispose()
    except (ConfigError, cfg.Error, ValueError, sa.exc.SQLAlchemyError):
        return None
    return "cinder" if "volumes" in tables else "standalone" if "schedsvc_decisions" in tables else None


def _detect(argv: Sequence[str], online: bool) -> str:
    if not argv:
        present = [name for name, path in _DEFAULT_FILES.items() if Path(path).exists()]
        if len(present) != 1:
            services = " and ".join(present)
            why = f"this host has files for {services}" if present else "none is in the usual places"
            raise ConfigError(f"name a configuration with --config-file or --service; {why}")
        return present[0]
    conf = cfg.ConfigOpts()
    loading.parse(conf, argv, default_config_files=[], default_config_dirs=[])
    sections = conf_lines.by_section(conf)
    headings = set(conf.list_all_sections())
    if _NOVA_SECTIONS & headings:
        return "nova"
    if online and (known := _by_tables(conf)):
        return known
    if _CINDER_OPTIONS & sections.get("DEFAULT", {}).keys():
        return "cinder"
    url = sections.get("database", {}).get("connection", "")
    for names in ([path.name for path in files_of(conf)], [url.rpartition("/")[2]]):
        for word, service in (*((name, name) for name in _DEFAULT_FILES), ("schedsvc", "standalone")):
            if any(word in name.lower() for name in names):
                return service
    return "nova" if "filter_scheduler" in headings and "database" not in headings else "cinder"


def split_by_service(argv: Sequence[str]) -> list[list[str]]:
    """Group --config-* flags by service. A file that names no database belongs with the one before it."""
    groups: list[list[str]] = [[]]
    service = None
    for flag in argv:
        loading.parse(conf := cfg.ConfigOpts(), [flag], default_config_files=[], default_config_dirs=[])
        sections = conf_lines.by_section(conf)
        if any("connection" in sections.get(name, ()) for name in ("database", "api_database")):
            own = _detect([flag], online=True)
            if service not in (None, own):
                groups.append([])
            service = own
        groups[-1].append(flag)
    return groups


def open_inspector(argv: Sequence[str], service: str | None = None, online: bool = True) -> Inspector:
    """Open the service that the --config-* flags in `argv` describe. Unless `online`, contact no server."""
    # Import only the inspector that is needed, because each is slow to import.
    inspector: type[Inspector] = pkgutil.resolve_name(_INSPECTORS[service or _detect(argv, online)])
    return inspector(argv)
