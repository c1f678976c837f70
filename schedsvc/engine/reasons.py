"""Classify rejection codes, and describe a rejection in a sentence."""

import enum

from schedsvc.engine.contracts import Rejection
from schedsvc.engine.text import plain

TOO_LARGE = "too_large"


class Obstacle(enum.IntEnum):
    """The category of a rejection. The earlier it is listed, the less the host suits the request."""

    NOT_REQUESTED = enum.auto()
    """The request names another host."""
    MISMATCH = enum.auto()
    """The host lacks a spec, trait or device that the request asks for."""
    WRONG_ZONE = enum.auto()
    EXCLUDED = enum.auto()
    """The request's affinity rules or its list of ignored hosts exclude the host."""
    RESTRICTED = enum.auto()
    """A site policy keeps the request off the host. Every unlisted code is in this category."""
    TOO_LARGE = enum.auto()
    OUT_OF_SERVICE = enum.auto()
    ANTI_AFFINITY = enum.auto()
    FULL = enum.auto()

    @property
    def is_temporary(self) -> bool:
        """Whether the host could accept the same request later, once it is up or has fewer servers."""
        return self >= Obstacle.OUT_OF_SERVICE


_CODES = {
    Obstacle.NOT_REQUESTED: "not_the_target not_the_requested_host not_the_forced_host not_the_forced_node",
    Obstacle.MISMATCH: """
        capability_mismatch capability_missing capability_not_comparable aggregate_mismatch
        aggregate_key_missing trait_missing trait_forbidden resource_missing platform_not_supported
        wrong_hypervisor_version too_few_address_bits image_needs_isolated_host no_numa_topology
        no_pci_device wrong_trust_level wrong_drive_type wrong_drive_size has_no_whole_drives
        no_failure_domain""",
    Obstacle.WRONG_ZONE: "wrong_zone not_in_aggregate",
    Obstacle.EXCLUDED: """
        group_is_elsewhere lacks_hinted_server lacks_hinted_volume not_local outside_the_network
        ignored_by_the_request in_another_cell""",
    Obstacle.TOO_LARGE: f"{TOO_LARGE} partition_too_small",
    Obstacle.OUT_OF_SERVICE: """
        service_down service_forced_down service_disabled service_frozen cell_disabled cell_unreachable
        no_report_yet bad_report bad_host_row no_service_row no_resource_provider aggregate_not_in_placement
        capacity_not_reported no_capacity""",
    Obstacle.ANTI_AFFINITY: """
        group_is_full_here host_is_in_the_group has_hinted_server holds_hinted_volume
        failure_domain_taken""",
    Obstacle.FULL: """
        not_enough_space not_enough_room not_enough_cores not_enough_memory not_enough_disk over_the_limit
        too_many_servers too_many_operations node_is_taken no_free_partition no_free_drive
        not_enough_numa_cells not_enough_pages memory_is_not_whole_pages not_enough_cell_memory
        not_enough_dedicated_cpus not_enough_shared_cpus cpus_cannot_be_pinned cell_cpus_oversubscribed
        cell_memory_oversubscribed not_enough_pci_devices pci_devices_on_another_cell
        network_on_another_cell no_cells_near_everything full_with_claims_in_flight overloaded""",
}
_OBSTACLES = {code: obstacle for obstacle, codes in _CODES.items() for code in codes.split()}

KEY_MISSING = ("capability_missing", "aggregate_key_missing")

STATES = {
    "service_down": "is down",
    "service_forced_down": "is forced down",
    "service_disabled": "is disabled",
    "service_frozen": "is frozen",
    "cell_disabled": "is in a disabled cell",
    "cell_unreachable": "is in a cell that does not answer",
    "no_report_yet": "is up but has sent no report",
    "no_resource_provider": "has no resource provider in Placement",
}
"""Each phrase follows the host's name, and is followed by the rejection's subject in parentheses."""

_SENTENCES = {
    "not_enough_space": "has room for {found} {subject}, and the request needs {wanted} GB",
    "not_enough_room": "has {found} of {capacity} {subject} free, and the request needs {wanted}",
    TOO_LARGE: "can give at most {found} {subject} even when empty, and the request needs {wanted}",
    "wrong_zone": "is in zone {found}, and the request is for {wanted}",
    "trait_missing": "lacks the trait {subject}",
    "trait_forbidden": "has the forbidden trait {subject}",
    "resource_missing": "has no inventory of {subject}",
    "not_in_aggregate": "is not in the aggregate {subject}",
    "in_isolated_aggregate": "is in the isolated aggregate {subject}",
    "aggregate_not_in_placement": "is in the aggregate {subject} in Nova, but not in Placement",
    "no_pci_device": "has no PCI device for {subject}, or all are in use",
    "group_is_full_here": "already has {found} of the {subject}",
    "group_is_elsewhere": "is ruled out by the {subject}, which has {found}",
    "has_hinted_server": "has the server {found} that the hint different_host names",
    "ignored_by_the_request": "is the server's present host, or one that the request rules out",
    "full_with_claims_in_flight": "has no room left, once the servers on their way to it are counted",
    "failure_domain_taken": "is in the failure domain {subject}, which already has {found}",
    "no_failure_domain": "is in no failure domain, because it has no value for {subject}",
    "overloaded": "has a load of {found}, and {subject} is {wanted}",
    "already_tried": "was already tried, and failed",
}


def obstacle_of(code: str) -> Obstacle:
    return _OBSTACLES.get(code, Obstacle.RESTRICTED)


def sentence(host: str, rejection: Rejection) -> str:
    """Describe a rejection, as in `compute1 has 2 of 8 VCPU free, and the request needs 4`."""
    subject = plain(rejection.subject)
    if rejection.code in STATES:
        return f"{plain(host)} {STATES[rejection.code]}" + (f" ({subject})" if subject else "")
    operands = {label: text.strip("'") for label, text in rejection.operands().items()}
    try:
        return f"{plain(host)} {_SENTENCES[rejection.code].format(subject=subject, **operands)}"
    except KeyError:
        return f"{plain(host)}: {rejection}"
