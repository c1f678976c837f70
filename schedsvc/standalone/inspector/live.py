"""A standalone service, as its database shows it."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from oslo_config import cfg

from schedsvc.config import compute, volume
from schedsvc.engine.policy import Policy
from schedsvc.insight.inspector import Finding, Inspector
from schedsvc.rpc.rabbit import Transport
from schedsvc.service.options import GROUP
from schedsvc.service.process import Process
from schedsvc.standalone import bus, options, settings, state
from schedsvc.standalone.inspector import sandbox as driven
from schedsvc.standalone.process import serve_process


class StandaloneInspector(Inspector):
    name, kinds = "standalone", ("volume", "compute")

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
        """None for the in-process bus, which nothing outside the daemon can reach."""
        transport = bus.open_transport(self.conf)
        return None if self.conf.transport_url.startswith("fake:") else transport

    def policy_options(self, kind: str) -> Iterator[tuple[str, cfg.Opt]]:
        drivers = [each for each in self.conf if each.endswith("scheduler_driver")]
        defaults = [each for each in options.OPTIONS if each.dest.startswith("default_")]
        for option in (*volume.OPTIONS, *compute.OLDER_OPTIONS, *defaults, *map(cfg.StrOpt, drivers)):
            yield "DEFAULT", option
        yield from ((GROUP, each) for each in options.OUR_OPTIONS if each.dest.startswith(kind))
        yield from self.compute_options()
        for driver in self.settings.drivers.values():
            yield from ((driver.option_group, option) for option in driver.options)

    def sandbox(self, kind: str) -> driven.DrivenSandbox:
        with self.connection() as db:
            self.require_ours(db)
        return driven.from_state(state.load(self.conf, self.engine), kind)

    def menu(self, kind: str) -> dict[str, dict[str, Any]]:
        types = self.settings.volume_types if kind == "volume" else {}
        return {name: {"name": name, "extra_specs": dict(specs)} for name, specs in types.items()}

    def completed(self, kind: str, request: dict[str, Any]) -> dict[str, Any]:
        return (
            self.with_default_type(request, self.settings.default_volume_type)
            if kind == "volume"
            else request
        )

    def ask_for_reports(self) -> None:
        bus.ask_everyone_for_reports(self.transport)

    def remarks(self) -> Iterator[Finding]:
        for warning in self.settings.warnings:
            yield Finding("options", "warn", warning)
