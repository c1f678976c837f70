"""The migrations and evacuations that Nova refuses, in its API, its conductor or its libvirt driver."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from schedsvc.compute.filters.capabilities import decode_json
from schedsvc.compute.host import Host
from schedsvc.compute.query.features import Features
from schedsvc.engine.text import plain
from schedsvc.planner.cloud import Method, Mismatch, Reason
from schedsvc.planner.servers.requests import SharedRequest
from schedsvc.snapshot.residents import Server

# The service version that every nova-compute needs for each operation.
_LIVE_VDPA_SINCE, _LIVE_VTPM_SINCE, _COLD_SHARES_SINCE = 63, 72, 74
_LIVE_VGPU_SINCE_QEMU = 8_001_000

_STATES = {Method.LIVE: ("active", "paused"), Method.COLD: ("active", "stopped")}
_API_STATES = {"shutoff": "stopped", "verify_resize": "resized", "rescue": "rescued", "build": "building"}
_STATE_FIXES = {
    "resized": "Confirm or revert its resize.",
    "rescued": "Unrescue it.",
    "suspended": "Resume it.",
    "paused": "Unpause it.",
    "shelved": "Offload it, with `openstack server shelve --offload`.",
    "building": "Wait for its build to end, and plan again.",
    "stopped": "Add --cold, or start it.",
}
_USE_COLD = "Add --cold, which stops it while it moves."
_SHELVE = "Shelve it, and unshelve it on another host."


def state_of(server: Server) -> str:
    state = server.status.strip().lower()
    return _API_STATES.get(state, state)


def in_affinity_group(uuid: str) -> Reason:
    problem = (
        f"It is in the affinity group {plain(uuid)}, for which Nova accepts only the group's present host."
    )
    return Reason("affinity_group", problem, "Shelve all the members and unshelve them, or delete the group.")


def _state_refusal(server: Server, source: Host, method: Method) -> Reason | None:
    if not source.service.up:
        return Reason(
            "source_down", "Its compute service is down.", "Start the service, or evacuate the host."
        )
    if server.task_state:
        return Reason("busy", f"Its task state is {plain(server.task_state)}.", "Wait, and plan again.")
    if (state := state_of(server)) not in _STATES[method]:
        fix = _STATE_FIXES.get(state, "Repair it, hard reboot it or delete it.")
        return Reason(
            "wrong_state", f"It is {plain(state)}, in which state Nova refuses a {method} migration.", fix
        )
    return None


def _live_refusals(server: Server, shared: SharedRequest, source: Host, version: int) -> Iterator[Reason]:
    features = Features(shared.request.flavor, shared.request.image)

    def refused(code: str, what: str) -> Reason:
        return Reason(code, f"Nova does not live-migrate a server with {what}.", _USE_COLD)

    if features.flag("hw:mem_encryption"):
        yield refused("memory_encryption", "encrypted memory")
    security = features.flavor.extra_specs.get("hw:tpm_secret_security")
    if features.tpm_version and (security != "host" or version < _LIVE_VTPM_SINCE):
        yield refused("vtpm", "this kind of vTPM")
    if features.pmem_labels:
        yield refused("persistent_memory", "persistent memory")
    for device in shared.hardware.devices if shared.hardware else ():
        if device.label.startswith("alias") and device.live_migratable != "true":
            yield refused("pci_device", f"a PCI device ({plain(device.label)}) that is not live_migratable")
    if "VGPU" in shared.amounts and (source.hypervisor_version or 0) < _LIVE_VGPU_SINCE_QEMU:
        yield refused("vgpu", "a vGPU, before QEMU 8.1")
    if "vdpa" in server.vnic_types and version < _LIVE_VDPA_SINCE:
        yield refused("vdpa", "a vDPA port, in this release")


def refusals(
    server: Server, shared: SharedRequest, source: Host, method: Method, version: int
) -> Iterator[Reason]:
    """Yield why Nova would refuse, whatever the destination. `version` is the oldest nova-compute's."""
    flavor, evacuating = shared.request.flavor, method is Method.EVACUATE
    verb = "evacuate" if evacuating else "migrate"
    if (source.hypervisor_type or "").lower() == "ironic":
        yield Reason(
            "bare_metal", f"Nova does not {verb} a bare metal server.", "Rebuild it on another node."
        )
    if any(kind.startswith("accelerator-direct") for kind in server.vnic_types):
        fix = "Create it again on another host."
        yield Reason("accelerator", f"Nova does not {verb} a server with an accelerator port.", fix)
    if flavor.extra_specs.get("accel:device_profile") and not evacuating:
        yield Reason("accelerator", "Nova does not migrate a server with a Cyborg accelerator.", _SHELVE)
    if server.has_shares and (method is not Method.COLD or version < _COLD_SHARES_SINCE):
        yield Reason(
            "share", f"Nova does not {verb} it while a Manila share is attached.", "Detach the share."
        )
    if evacuating:
        if Features(flavor, shared.request.image).tpm_version:
            yield Reason("vtpm", "Nova does not evacuate a server with a vTPM.", "Plan to rebuild it.")
        return
    if refusal := _state_refusal(server, source, method):
        yield refusal
    if method is Method.LIVE:
        yield from _live_refusals(server, shared, source, version)


class _Cpu(NamedTuple):
    kind: tuple[object, object]
    """The architecture and the vendor."""
    features: frozenset[str]


def _cpu(cpu_info: str | None) -> _Cpu:
    info = decode_json(cpu_info or "")
    if not isinstance(info, dict):
        return _Cpu((None, None), frozenset())
    features = info.get("features")
    names = frozenset(map(str, features)) if isinstance(features, list) else frozenset()
    return _Cpu((str(info.get("arch")), str(info.get("vendor"))), names)


class _Platform(NamedTuple):
    cell: str
    hypervisor: str | None
    version: int
    cpu: _Cpu


class Compatibility:
    """The hosts that Nova accepts as destinations from each source host."""

    def __init__(self, hosts: Sequence[Host], checks_hypervisor_version: bool) -> None:
        cpu = cache(_cpu)
        numbers: dict[_Platform, int] = {}
        platforms = (
            _Platform(h.cell, h.hypervisor_type, h.hypervisor_version or 0, cpu(h.cpu_info)) for h in hosts
        )
        self._numbers = np.array(
            [numbers.setdefault(each, len(numbers)) for each in platforms], dtype=np.intp
        )
        self._platforms = list(numbers)
        self._checks_version = checks_hypervisor_version
        self._cached: dict[Hashable, list[Mismatch]] = {}

    def mismatches(self, source: int, live: bool, has_named_cpu: bool) -> list[Mismatch]:
        """Return the rules that exclude any host. Equal sources get the same list object."""
        key = number, *_ = int(self._numbers[source]), live, has_named_cpu
        if key not in self._cached:
            rules = self._rules(self._platforms[number], live, has_named_cpu)
            masks = ((np.array(list(map(test, self._platforms)))[self._numbers], why) for test, why in rules)
            self._cached[key] = [Mismatch(allowed, why) for allowed, why in masks if not allowed.all()]
        return self._cached[key]

    def _rules(
        self, source: _Platform, live: bool, has_named_cpu: bool
    ) -> Iterator[tuple[Callable[[_Platform], bool], Reason]]:
        def reason(code: str, problem: str, fix: str) -> Reason:
            return Reason(code, f"Every other suitable host {problem}.", fix)

        yield (
            lambda other: other.cell == source.cell,
            reason("in_another_cell", "is in another cell", "Add or enable a host in its cell."),
        )
        yield (
            lambda other: other.hypervisor == source.hypervisor,
            reason("wrong_hypervisor", "has another type of hypervisor", "Add a host with the same type."),
        )
        if live and self._checks_version:
            yield (
                lambda other: other.version >= source.version,
                reason(
                    "hypervisor_too_old", "has an older hypervisor", "Upgrade one of them, or add --cold."
                ),
            )
        if live:
            # libvirt compares a named model itself, which only the destination can do.
            needed = frozenset() if has_named_cpu else source.cpu.features
            yield (
                lambda other: other.cpu.kind == source.cpu.kind and needed <= other.cpu.features,
                reason("cpu_incompatible", "has another CPU vendor, or lacks some CPU features", _USE_COLD),
            )
