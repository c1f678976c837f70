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
    """Each extra spec that is unscoped or in this filter's scope matches some aggregate's value."""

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
            if not (found := aggregates.values(host, key)):
                return Rejection("aggregate_key_missing", key, wanted)
            if not any(map(flavor_matcher(wanted), found)):
                return Rejection("aggregate_mismatch", key, wanted, found[0] if len(found) == 1 else found)
        return None

    def requirements(self, specs: Pairs) -> list[tuple[KeyedFilter, Pairs]]:
        return [(self, (spec,)) for spec in specs]


class AggregateImagePropertiesIsolation(KeyedFilter):
    """Where an aggregate has the key of one of the image's properties, it lists the image's value."""

    once_per_request = True
    on_rebuild = True
    options: ClassVar = [
        cfg.StrOpt(
            "aggregate_image_properties_isolation_namespace", help="Examine only the keys with this prefix."
        ),
        cfg.StrOpt(
            "aggregate_image_properties_isolation_separator", default=".", help="What follows that prefix."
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
            if (found := aggregates.values(host, key)) and value not in found:
                return Rejection("image_not_for_aggregate", key, value, found)
        return None


class AggregateMultiTenancyIsolation(KeyedFilter):
    """The host is reserved for no project, or for this one."""

    once_per_request = True

    def prepare(self, request: ComputeRequest) -> object:
        return request.project_id

    def check(self, host: Host, project_id: str | None) -> Rejection | None:
        keys = [key for key in aggregates.keys(host) if key.startswith(TENANT_KEY)]
        if not keys or any(project_id in aggregates.values(host, key) for key in keys):
            return None
        return Rejection("reserved_for_other_projects", TENANT_KEY, project_id)


class AggregateTypeAffinityFilter(KeyedFilter):
    """The host is reserved for no flavor, or for this one."""

    once_per_request = True

    def prepare(self, request: ComputeRequest) -> object:
        return request.flavor.name

    def check(self, host: Host, flavor: str) -> Rejection | None:
        if not (found := aggregates.values(host, "instance_type")) or flavor in found:
            return None
        return Rejection("reserved_for_other_flavors", "instance_type", flavor, found)
