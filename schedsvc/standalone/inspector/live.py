"""Read a live standalone service from its database."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from oslo_config import cfg

from schedsvc.client import VERSION
from schedsvc.config import compute, volume
from schedsvc.engine.policy import Policy
from schedsvc.insight.check.findings import Finding
from schedsvc.insight.inspector import Inspector, live_environment
from schedsvc.rpc.rabbit import Transport
from schedsvc.service.options import GROUP
from schedsvc.service.process import Process
from schedsvc.standalone import bus, options, settings, state
from schedsvc.standalone.inspector.sandbox import StandaloneSandbox, from_state
from schedsvc.standalone.policies import TOPICS
from schedsvc.standalone.process import serve_process


class StandaloneInspector(Inspector):
    name, kinds = "standalone", ("volume", "compute")
    report_requests = tuple(("publish_service_capabilities", VERSION, topic) for topic in TOPICS)

    def process(self, argv: Sequence[str]) -> Process:
        return serve_process(argv)

    @property
    def topic(self) -> str:
        return str(self.conf.scheduler_topic)

    @cached_property
    def settings(self) -> settings.Settings:
        return settings.read(self.conf)

    @property
    def policies(self) -> Mapping[str, Policy[Any, Any]]:
        return {kind: self.settings.policies[kind] for kind in self.kinds}

    @cached_property
    def transport(self) -> Transport:
        """Return None for the in-process bus, which nothing outside the daemon can reach."""
        transport = bus.open_transport(self.conf)
        return None if self.conf.transport_url.startswith("fake:") else transport

    def policy_options(self, kind: str) -> Iterator[tuple[str, cfg.Opt]]:
        drivers = [name for name in self.conf if name.endswith("scheduler_driver")]
        defaults = [option for option in options.OPTIONS if option.dest.startswith("default_")]
        for option in (*volume.OPTIONS, *compute.OLDER_OPTIONS, *defaults, *map(cfg.StrOpt, drivers)):
            yield "DEFAULT", option
        yield from ((GROUP, option) for option in options.OUR_OPTIONS if option.dest.startswith(kind))
        yield from self.compute_options()
        for driver in self.settings.drivers.values():
            yield from ((driver.option_group, option) for option in driver.options)

    def sandbox(self, kind: str) -> StandaloneSandbox:
        with self.connection() as db:
            self.require_schedsvc_tables(db)
        return from_state(state.load(self.conf, self.engine), kind, live_environment())

    def flavors_or_types(self, kind: str) -> dict[str, dict[str, object]]:
        types = self.settings.volume_types if kind == "volume" else {}
        return {name: {"name": name, "extra_specs": dict(specs)} for name, specs in types.items()}

    def with_api_defaults(self, kind: str, request: dict[str, object]) -> dict[str, object]:
        if kind != "volume":
            return request
        return {**request, "volume_type": self.volume_type_of(request, self.settings.default_volume_type)}

    def check_files(self) -> Iterator[Finding]:
        for warning in self.settings.warnings:
            yield Finding("options", "warn", warning)
