"""Build a request's Placement query, as Nova's `resources_from_request_spec` does, before prefilters."""

import re
from collections.abc import Mapping

import os_resource_classes

from schedsvc.compute.query.features import Features
from schedsvc.compute.query.model import UNSUFFIXED, Query, RequestGroup
from schedsvc.compute.request import ComputeRequest
from schedsvc.engine import fields
from schedsvc.engine.contracts import InvalidRequest
from schedsvc.engine.text import quoted

_SPEC = re.compile(r"(resources|trait)([a-zA-Z0-9_-]{0,64}):(.*)")
_CLASSES = frozenset(os_resource_classes.STANDARDS)


def _amount(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        return -1


def _add_extra_specs(query: Query, extra_specs: Mapping[str, str]) -> None:
    """Add the `resources` and `trait` extra specs. As in Nova, invalid ones are ignored."""
    if extra_specs.get("group_policy") in ("none", "isolate"):
        query.group_policy = extra_specs["group_policy"]
    for key, value in extra_specs.items():
        if not (match := _SPEC.fullmatch(key)):
            continue
        kind, suffix, name = match.groups()
        group = query.group(suffix)
        if kind == "trait":
            if value in ("required", "forbidden"):
                (group.required if value == "required" else group.forbidden).add(name)
        elif (name in _CLASSES or name.startswith("CUSTOM_")) and _amount(value) >= 0:
            group.resources[name] = _amount(value)


def _read_group(data: Mapping[str, object]) -> RequestGroup:
    def names(key: str) -> set[str]:
        return set(fields.texts(data.get(key), f"requested_resources.{key}"))

    path = "requested_resources.resources"
    resources = fields.optional_mapping(data.get("resources"), path)
    aggregates = fields.optional_sequence(data.get("aggregates"), path)
    return RequestGroup(
        {name: fields.whole(amount, path) for name, amount in resources.items()},
        names("required_traits"),
        names("forbidden_traits"),
        [list(fields.texts(any_of, "aggregates")) for any_of in aggregates],
        names("forbidden_aggregates"),
        fields.optional_text(data.get("in_tree"), "requested_resources.in_tree"),
    )


def _add_requested_resources(query: Query, spec: Mapping[str, object]) -> None:
    """Add the request groups of ports, accelerators and PCI devices."""
    for entry in fields.optional_sequence(spec.get("requested_resources"), "requested_resources"):
        data = fields.optional_mapping(entry, "requested_resources")
        suffix, group = fields.optional_text(data.get("requester_id"), "requester_id"), _read_group(data)
        if not suffix or suffix in query.groups or group.is_empty():
            raise InvalidRequest(f"the request group {quoted(suffix)} is unnamed, empty or duplicated")
        query.groups[suffix] = group


def _add_flavor_sizes(query: Query, request: ComputeRequest) -> None:
    flavor, resources = request.flavor, query.group().resources
    named = {name for group in query.groups.values() for name in group.resources}
    root_gb = 0 if request.boots_from_volume else flavor.root_gb
    sizes = {
        "VCPU": 0 if "PCPU" in named else flavor.vcpus,
        "MEMORY_MB": flavor.memory_mb,
        "DISK_GB": root_gb + flavor.ephemeral_gb - (-flavor.swap // 1024),
    }
    resources.update({name: size for name, size in sizes.items() if name not in named})


def _add_request_level_params(query: Query, spec: Mapping[str, object]) -> None:
    params = fields.optional_mapping(spec.get("request_level_params"), "request_level_params")
    query.root_required.update(fields.texts(params.get("root_required"), "root_required"))
    query.root_forbidden.update(fields.texts(params.get("root_forbidden"), "root_forbidden"))
    for suffixes in fields.optional_sequence(params.get("same_subtree"), "same_subtree"):
        query.same_subtree.append(list(fields.texts(suffixes, "same_subtree")))
    destination = fields.optional_mapping(spec.get("requested_destination"), "requested_destination")
    if required := fields.texts(destination.get("aggregates"), "requested_destination.aggregates"):
        query.group().member_of = [any_of.split(",") for any_of in required]
    if forbidden := fields.texts(destination.get("forbidden_aggregates"), "forbidden_aggregates"):
        query.group().not_member_of = set(forbidden)


def build(request: ComputeRequest, spec: Mapping[str, object], pinned: bool = True) -> Query:
    """Build the query from a spec as plain data. Without `pinned`, dedicated CPUs are requested as VCPU."""
    query, features = Query(), Features(request.flavor, request.image)
    _add_extra_specs(query, request.flavor.extra_specs)
    from_flavor = len(query.groups.keys() - {UNSUFFIXED})
    main = query.group()
    main.required.update(fields.texts(request.image.properties.get("traits_required"), "traits_required"))
    if pinned:
        main.resources.update(features.pinned_cpus())
        if (threads := features.thread_policy) in ("require", "isolate"):
            (main.required if threads == "require" else main.forbidden).add("HW_CPU_HYPERTHREADING")
    _add_requested_resources(query, spec)
    _add_flavor_sizes(query, request)
    main.resources.update(features.other_resources())
    main.required.update(features.required_traits())
    for group in query.groups.values():
        group.resources = {name: amount for name, amount in group.resources.items() if amount}
    query.groups = {suffix: group for suffix, group in query.groups.items() if not group.is_empty()}
    if len(query.groups.keys() - {UNSUFFIXED}) > 1 and from_flavor <= 1:
        query.group_policy = query.group_policy or "none"
    _add_request_level_params(query, spec)
    return query
