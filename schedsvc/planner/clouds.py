"""Build the planner's cloud from a sandbox, and find its hosts by name."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from schedsvc.planner.cloud import Cloud, Permissions
from schedsvc.planner.servers.cloud import ServerCloud
from schedsvc.planner.volumes import DEFAULT_SIZE, VolumeCloud
from schedsvc.snapshot import cases
from schedsvc.snapshot.hosts import HostSandbox
from schedsvc.snapshot.pools import PoolSandbox
from schedsvc.snapshot.sandbox import FleetView


def of(
    sandbox: FleetView,
    flavors_or_types: Mapping[str, Mapping[str, object]],
    permissions: Permissions,
    volume_size: int | None = None,
) -> Cloud:
    if isinstance(view := sandbox.fleet_view(), HostSandbox):
        return ServerCloud(view, flavors_or_types, permissions)
    assert isinstance(view, PoolSandbox)
    return VolumeCloud(view, flavors_or_types, permissions, volume_size or DEFAULT_SIZE)


def hosts_named(cloud: Cloud, patterns: Sequence[str]) -> list[int]:
    """Return the hosts that match. A pattern may have `*` and `?`. A match in the same case wins."""
    found: dict[int, None] = {}
    for pattern in map(str.strip, patterns):
        for fold in (str, str.lower):
            matches = [
                index
                for index, host in enumerate(cloud.hosts)
                if any(name == pattern or fnmatchcase(fold(name), fold(pattern)) for name in host.aliases)
            ]
            if matches:
                found.update(dict.fromkeys(matches))
                break
        else:
            raise cases.no_such(cloud.host_noun, pattern, {host.name for host in cloud.hosts})
    return list(found)
