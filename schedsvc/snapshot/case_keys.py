"""The keys that each object of a case may have, so that a misspelt key is reported and not dropped."""

import difflib
from collections.abc import Collection, Iterable, Iterator

from schedsvc.engine.text import quoted
from schedsvc.snapshot.cases import CaseError

_SIMILARITY = 0.75


def _keys(names: str) -> frozenset[str]:
    return frozenset(names.split())


_ROW = _keys("id created_at updated_at deleted_at deleted")
_ANY_CASE = _keys(
    "format service conf hosts request seed absent origin about expect taken_at failed_reads plugin_state"
)

CASE = {
    "volume": _ANY_CASE | _keys("volume_types volumes servers volume_counts"),
    "compute": _ANY_CASE | _keys("flavors groups"),
}
WORKLOAD = _keys("requests about")

BACKEND = _keys("host availability_zone cluster_name capabilities reported_at in_flight_gb")
VOLUME = _ROW | _keys(
    """_name_id admin_metadata attach_status availability_zone bootable cgsnapshot_id cluster cluster_name
    consistencygroup consistencygroup_id display_description display_name ec2_id encryption_key_id
    glance_metadata group group_id group_type_id host launched_at metadata migration_status multiattach name
    name_id previous_status project_id provider_auth provider_geometry provider_id provider_location qos_specs
    replication_driver_data replication_extended_status replication_status reservations scheduled_at
    service_uuid shared_targets size snapshot_id snapshots source_replicaid source_volid status terminated_at
    use_quota user_id volume_admin_metadata volume_attachment volume_glance_metadata volume_metadata
    volume_type volume_type_id"""
)
VOLUME_TYPE = _ROW | _keys("name description is_public projects extra_specs qos_specs qos_specs_id")

HOST = _ROW | _keys(
    """aggregates cell cpu_allocation_ratio cpu_info current_workload disk_allocation_ratio
    disk_available_least extra_resources free_disk_gb free_ram_mb host host_ip hypervisor_hostname
    hypervisor_type hypervisor_version instances local_gb local_gb_used mapped memory_mb memory_mb_used
    metrics numa_topology pci_stats placement ram_allocation_ratio running_vms service service_id stats
    supported_instances uuid vcpus vcpus_used"""
)
SERVICE = _keys("up disabled disabled_reason forced_down last_seen version")
AGGREGATE = _ROW | _keys("name uuid metadata hosts")

REQUEST_SPEC = _keys(
    """availability_zone flavor force_hosts force_nodes id ignore_hosts image instance_group instance_uuid
    is_bfv limits network_metadata num_instances numa_topology pci_requests project_id request_level_params
    requested_destination requested_networks requested_resources retry scheduler_hints security_groups
    user_id"""
)
FLAVOR = _ROW | _keys(
    """description disabled ephemeral_gb extra_specs flavorid is_public memory_mb name projects root_gb
    rxtx_factor swap vcpu_weight vcpus"""
)
IMAGE = _ROW | _keys(
    """checksum container_format direct_url disk_format file hash_algo hash_value is_hidden min_disk min_ram
    name owner properties protected schema size status tags virtual_size visibility"""
)
GROUP = _ROW | _keys("uuid name policy policies rules _rules members hosts project_id user_id metadata")
DESTINATION = _keys("host node cell aggregates forbidden_aggregates allow_cross_cell_move")


def closest(key: str, known: Collection[str]) -> str | None:
    """Return the known key that is spelt much like this one or, as `volume_type` for `type`, ends with it."""
    word = key.strip().lower()[:100]
    close = difflib.get_close_matches(word, sorted(known), 1, _SIMILARITY)
    longer = [other for other in known if other.endswith(f"_{word}") or other == f"{word}_id"]
    return next(iter(close or (longer if len(longer) == 1 else ())), None)


def _unknown(keys: Iterable[str], known: Collection[str], path: str) -> Iterator[str]:
    """Describe each unknown key. Raise CaseError for one that looks like a misspelling."""
    for key in keys:
        if key not in known:
            problem = f"{path} has the unknown key {quoted(key)}"
            if suggestion := closest(key, known):
                raise CaseError(f"{problem}; did you mean {suggestion}?")
            yield problem


def require(keys: Iterable[str], known: Collection[str], path: str) -> None:
    """Raise CaseError for any unknown key."""
    for problem in _unknown(keys, known, path):
        raise CaseError(f"{problem}; the manual's page on cases lists the keys")


def ignored(keys: Iterable[str], known: Collection[str], path: str) -> list[str]:
    """Return a warning for each unknown key, where people may keep notes. A misspelling still raises."""
    return [f"{problem}, which was ignored." for problem in _unknown(keys, known, path)]
