"""What a flavor and an image ask of a host between them. nova-api has validated the pair already."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import os_resource_classes
from oslo_utils.strutils import bool_from_string

from schedsvc.compute.reading import BadField
from schedsvc.compute.request import Flavor, Image
from schedsvc.engine.contracts import InvalidRequest
from schedsvc.engine.text import quoted

_MOST_CPUS = 65_536

_ENCRYPTION_TRAITS = {
    "amd-sev": "HW_CPU_X86_AMD_SEV",
    "amd-sev-es": "HW_CPU_X86_AMD_SEV_ES",
    "amd-sev-snp": "HW_CPU_X86_AMD_SEV_SNP",
    "intel-tdx": "HW_CPU_X86_INTEL_TDX",
}
_ADDRESS_TRAITS = {
    "passthrough": "COMPUTE_ADDRESS_SPACE_PASSTHROUGH",
    "emulate": "COMPUTE_ADDRESS_SPACE_EMULATED",
}
_CPU_POLICIES = ("shared", "mixed", "dedicated")


@dataclass(frozen=True, slots=True)
class Features:
    """Keys are written as extra specs, such as `hw:cpu_policy`; the image's is `hw_cpu_policy`."""

    flavor: Flavor
    image: Image

    def _given(self, key: str, choices: Collection[str] = ()) -> tuple[Any, Any]:
        pair = self.flavor.extra_specs.get(key), self.image.properties.get(key.replace(":", "_"))
        for value in pair:
            if choices and value and not (isinstance(value, str) and value in choices):
                raise BadField(key, f"one of {', '.join(choices)}", value)
        return pair

    def _conflict(self, key: str) -> InvalidRequest:
        of_flavor, of_image = map(quoted, self._given(key))
        return InvalidRequest(f"the flavor has {key} = {of_flavor}, but the image asks for {of_image}")

    def value(self, key: str, choices: Collection[str] = ()) -> str | None:
        """Either may set it, or both alike."""
        of_flavor, of_image = self._given(key, choices)
        if of_flavor and of_image and of_flavor != of_image:
            raise self._conflict(key)
        return str(found) if (found := of_flavor or of_image) else None

    def flag(self, key: str) -> bool:
        said = {bool_from_string(value) for value in self._given(key) if value is not None}
        if len(said) > 1:
            raise self._conflict(key)
        return True in said

    @property
    def cpu_policy(self) -> str | None:
        """An image may ask for less pinning than its flavor allows, and never for more."""
        of_flavor, of_image = self._given("hw:cpu_policy", _CPU_POLICIES)
        if of_flavor and of_image and _CPU_POLICIES.index(of_image) > _CPU_POLICIES.index(of_flavor):
            raise self._conflict("hw:cpu_policy")
        return str(found) if (found := of_flavor or of_image) else None

    @property
    def thread_policy(self) -> str | None:
        key = "hw:cpu_thread_policy"
        of_flavor, _ = self._given(key, ("prefer", "isolate", "require"))
        return "prefer" if of_flavor == "prefer" else self.value(key)

    def pinned_cpus(self) -> dict[str, int]:
        if self.cpu_policy not in ("dedicated", "mixed"):
            return {}
        vcpus = self.flavor.vcpus
        emulator = self.flavor.extra_specs.get("hw:emulator_threads_policy") == "isolate"
        if self.cpu_policy == "dedicated":
            return {"PCPU": vcpus + emulator}
        dedicated = 0
        if mask := self.flavor.extra_specs.get("hw:cpu_dedicated_mask"):
            dedicated = _count("hw:cpu_dedicated_mask", mask, vcpus)
        elif bool_from_string(self.flavor.extra_specs.get("hw:cpu_realtime")):
            of_flavor, of_image = self._given("hw:cpu_realtime_mask")
            mask = of_image or of_flavor
            dedicated = _count("hw:cpu_realtime_mask", str(mask), vcpus) if mask else vcpus
        return {"VCPU": vcpus - dedicated, "PCPU": dedicated + emulator}

    def other_resources(self) -> dict[str, int]:
        labels = filter(None, map(str.strip, self.flavor.extra_specs.get("hw:pmem", "").split(",")))
        wanted = Counter(os_resource_classes.normalize_name(f"PMEM_NAMESPACE_{label}") for label in labels)
        return {**wanted, "MEM_ENCRYPTION_CONTEXT": 1} if self.flag("hw:mem_encryption") else wanted

    @property
    def tpm_version(self) -> str | None:
        return self.value("hw:tpm_version", ("1.2", "2.0"))

    def required_traits(self) -> Iterator[str]:
        if self.flag("hw:mem_encryption"):
            yield _ENCRYPTION_TRAITS[self.value("hw:mem_encryption_model", _ENCRYPTION_TRAITS) or "amd-sev"]
        if version := self.tpm_version:
            model = self.value("hw:tpm_model", ("tpm-tis", "tpm-crb")) or "tpm-tis"
            yield f"COMPUTE_SECURITY_TPM_{version.replace('.', '_')}"
            yield f"COMPUTE_SECURITY_{model.replace('-', '_').upper()}"
        if self.value("hw:pci_numa_affinity_policy") == "socket":
            yield "COMPUTE_SOCKET_PCI_NUMA_AFFINITY"
        if self.value("os:secure_boot", ("required", "disabled", "optional")) == "required":
            yield "COMPUTE_SECURITY_UEFI_SECURE_BOOT"
        if mode := self.value("hw:maxphysaddr_mode", _ADDRESS_TRAITS):
            yield _ADDRESS_TRAITS[mode]
        properties = self.image.properties
        if properties.get("hw_firmware_type") == "uefi" and properties.get("hw_firmware_stateless"):
            yield "COMPUTE_SECURITY_STATELESS_FIRMWARE"


def _count(key: str, mask: str, vcpus: int) -> int:
    """How many of the guest's CPUs a mask such as `0-7,^2` selects."""
    chosen: set[int] = set(range(min(vcpus, _MOST_CPUS))) if mask.strip().startswith("^") else set()
    excluded: set[int] = set()
    for rule in filter(None, map(str.strip, mask.split(","))):
        first, is_range, last = rule.removeprefix("^").partition("-")
        try:
            low, high = int(first), int(last if is_range else first)
        except ValueError:
            low, high = 1, 0
        if not low <= high < _MOST_CPUS:
            raise BadField(key, "a list of CPUs such as 0-7,^2", mask)
        (excluded if rule.startswith("^") else chosen).update(range(low, high + 1))
    chosen -= excluded
    if not chosen or max(chosen) >= vcpus:
        raise BadField(key, f"some of the flavor's {vcpus} CPUs", mask)
    return len(chosen)
