"""Filters that read the metadata of a host's aggregates."""

from typing import ClassVar

from oslo_config import cfg

from schedsvc.compute import aggregates
from schedsvc.compute.filters.base import KeyedFilter
from schedsvc.compute.host import Host
from schedsvc.compute.request import ComputeRequest
from schedsvc.engine.contracts import SKIP, Rejection
from schedsvc.engine.specs import flavor_matcher

Pairs = tuple[tuple[str, str], ...]

TENANT_KEY = "filter_tenant_id"


class AggregateInstanceExtraSpecsFilter(KeyedFilter):
    """Pass hosts whose aggregates match each extra spec that is unscoped or in this filter's scope."""

    once_per_request = True

    def prepare(self, request: ComputeRequest) -> object:
        specs = []
        for key, wanted in request.flavor.extra_specs.items():
            scope, scoped, rest = key.partition(":")
            if not scoped or scope == "aggregate_instance_extra_specs":
                specs.append((rest if scoped else key, wanted))
        return tuple(specs) or SKIP

    def check(self, host: Host, specs: Pairs) -> Rejection | None:
        for key, wanted in specs:
            if not (values := aggregates.values(host, key)):
                return Rejection("aggregate_key_missing", key, wanted)
            if not any(map(flavor_matcher(wanted), values)):
                return Rejection("aggregate_mismatch", key, wanted, values[0] if len(values) == 1 else values)
        return None

    def requirements(self, specs: Pairs) -> list[tuple[KeyedFilter, Pairs]]:
        return [(self, (spec,)) for spec in specs]


class AggregateImagePropertiesIsolation(KeyedFilter):
    """Reject hosts whose aggregates list values for an image property, but not the image's value."""

    once_per_request = True
    on_rebuild = True
    options: ClassVar = [
        cfg.StrOpt(
            "aggregate_image_properties_isolation_namespace", help="Examine only the keys with this prefix."
        ),
        cfg.StrOpt(
            "aggregate_image_properties_isolation_separator",
            default=".",
            help="The text after the namespace.",
        ),
    ]

    def prepare(self, request: ComputeRequest) -> object:
        namespace, separator = (self.settings[option.dest] for option in self.options)
        prefix = namespace + separator if namespace else ""
        properties = request.image.properties.items()
        return (
            tuple((key, str(value)) for key, value in properties if value and key.startswith(prefix)) or SKIP
        )

    def check(self, host: Host, properties: Pairs) -> Rejection | None:
        for key, value in properties:
            if (values := aggregates.values(host, key)) and value not in values:
                return Rejection("image_not_for_aggregate", key, value, values)
        return None


class AggregateMultiTenancyIsolation(KeyedFilter):
    """Pass hosts that are reserved for this project or for no project."""

    once_per_request = True

    def prepare(self, request: ComputeRequest) -> object:
        return request.project_id

    def check(self, host: Host, project_id: str | None) -> Rejection | None:
        keys = [key for key in aggregates.keys(host) if key.startswith(TENANT_KEY)]
        if not keys or any(project_id in aggregates.values(host, key) for key in keys):
            return None
        return Rejection("reserved_for_other_projects", TENANT_KEY, project_id)


class AggregateTypeAffinityFilter(KeyedFilter):
    """Pass hosts that are reserved for this flavor or for no flavor."""

    once_per_request = True

    def prepare(self, request: ComputeRequest) -> object:
        return request.flavor.name

    def check(self, host: Host, flavor: str) -> Rejection | None:
        if not (values := aggregates.values(host, "instance_type")) or flavor in values:
            return None
        return Rejection("reserved_for_other_flavors", "instance_type", flavor, values)
