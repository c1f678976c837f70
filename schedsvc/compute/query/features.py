"""Combine a flavor's extra specs and an image's properties into the features that a host must have."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import os_resource_classes
from oslo_utils.strutils import bool_from_string

from schedsvc.compute import cpu_masks
from schedsvc.compute.request import Flavor, Image
from schedsvc.engine.contracts import InvalidRequest
from schedsvc.engine.fields import BadField
from schedsvc.engine.text import quoted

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
    """Methods take an extra spec such as `hw:cpu_policy`, and also read the image's `hw_cpu_policy`."""

    flavor: Flavor
    image: Image

    def both_values(self, key: str, choices: Collection[str] = ()) -> tuple[str | None, Any]:
        """Return the flavor's value and the image's value, checked against `choices` if there are any."""
        pair = self.flavor.extra_specs.get(key), self.image.properties.get(key.replace(":", "_"))
        for value in pair:
            if choices and value and not (isinstance(value, str) and value in choices):
                raise BadField(key, f"one of {', '.join(choices)}", value)
        return pair

    def _conflict(self, key: str) -> InvalidRequest:
        flavor_value, image_value = map(quoted, self.both_values(key))
        return InvalidRequest(f"the flavor has {key} = {flavor_value}, but the image asks for {image_value}")

    def value(self, key: str, choices: Collection[str] = ()) -> str | None:
        """Return the value that the flavor or the image sets. If both set it, they must agree."""
        flavor_value, image_value = self.both_values(key, choices)
        if flavor_value and image_value and flavor_value != image_value:
            raise self._conflict(key)
        return str(value) if (value := flavor_value or image_value) else None

    def flag(self, key: str) -> bool:
        values = {bool_from_string(value) for value in self.both_values(key) if value is not None}
        if len(values) > 1:
            raise self._conflict(key)
        return True in values

    @property
    def cpu_policy(self) -> str | None:
        """The CPU policy. An image may request less pinning than its flavor, but never more."""
        allowed, asked = self.both_values("hw:cpu_policy", _CPU_POLICIES)
        if allowed and asked and _CPU_POLICIES.index(asked) > _CPU_POLICIES.index(allowed):
            raise self._conflict("hw:cpu_policy")
        return str(value) if (value := allowed or asked) else None

    @property
    def thread_policy(self) -> str | None:
        key = "hw:cpu_thread_policy"
        flavor_value, _ = self.both_values(key, ("prefer", "isolate", "require"))
        return "prefer" if flavor_value == "prefer" else self.value(key)

    def pinned_cpus(self) -> dict[str, int]:
        if self.cpu_policy not in ("dedicated", "mixed"):
            return {}
        vcpus = self.flavor.vcpus
        emulator = self.flavor.extra_specs.get("hw:emulator_threads_policy") == "isolate"
        if self.cpu_policy == "dedicated":
            return {"PCPU": vcpus + emulator}
        dedicated = len(self.masked_cpus() or self.realtime_cpus())
        return {"VCPU": vcpus - dedicated, "PCPU": dedicated + emulator}

    def masked_cpus(self) -> set[int]:
        mask = self.flavor.extra_specs.get("hw:cpu_dedicated_mask")
        return cpu_masks.select(mask, "hw:cpu_dedicated_mask", self.flavor.vcpus) if mask else set()

    def realtime_cpus(self) -> set[int]:
        if not bool_from_string(self.flavor.extra_specs.get("hw:cpu_realtime")):
            return set()
        flavor_value, image_value = self.both_values("hw:cpu_realtime_mask")
        mask = str(image_value or flavor_value or f"0-{self.flavor.vcpus - 1}")
        return cpu_masks.select(mask, "hw:cpu_realtime_mask", self.flavor.vcpus)

    @property
    def pmem_labels(self) -> list[str]:
        return list(filter(None, map(str.strip, self.flavor.extra_specs.get("hw:pmem", "").split(","))))

    def other_resources(self) -> dict[str, int]:
        classes = (f"PMEM_NAMESPACE_{label}" for label in self.pmem_labels)
        counts = Counter(map(os_resource_classes.normalize_name, classes))
        return {**counts, "MEM_ENCRYPTION_CONTEXT": 1} if self.flag("hw:mem_encryption") else counts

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
