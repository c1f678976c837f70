"""Convert Glance image properties as nova-api does: rename them, parse them, and drop unknown ones."""

from collections.abc import Callable, Iterator, Mapping
from itertools import count, takewhile
from typing import TypeVar

from oslo_utils.strutils import bool_from_string

from schedsvc.compute import cpu_masks, names
from schedsvc.engine import fields
from schedsvc.engine.fields import BadField

T = TypeVar("T")

OLDER_NAMES = {
    "hw_architecture": "architecture",
    "hw_auto_disk_config": "auto_disk_config",
    "hw_device_id": "xenapi_device_id",
    "hw_disk_type": "vmware_disktype",
    "hw_ipxe_boot": "ipxe_boot",
    "hw_vm_mode": "vm_mode",
    "img_bdm_v2": "bdm_v2",
    "img_bittorrent": "bittorrent",
    "img_block_device_mapping": "block_device_mapping",
    "img_cache_in_nova": "cache_in_nova",
    "img_compression_level": "xenapi_image_compression_level",
    "img_hv_requested_version": "hypervisor_version_requires",
    "img_hv_type": "hypervisor_type",
    "img_linked_clone": "vmware_linked_clone",
    "img_mappings": "mappings",
    "img_owner_id": "owner_id",
    "img_root_device_name": "root_device_name",
    "img_use_agent": "xenapi_use_agent",
    "img_version": "vmware_image_version",
    "os_distro": "vmware_ostype",
    "os_skip_agent_inject_files_at_boot": "xenapi_skip_agent_inject_files_at_boot",
    "os_skip_agent_inject_ssh": "xenapi_skip_agent_inject_ssh",
}
"""The legacy name that Nova also accepts, by the property's current name."""

_FLAGS = """hw_boot_menu hw_ephemeral_encryption hw_firmware_stateless hw_ipxe_boot hw_locked_memory
    hw_mem_encryption hw_pmu hw_qemu_guest_agent hw_time_hpet hw_vif_multiqueue_enabled hw_virtio_packed_ring
    img_bdm_v2 img_bittorrent img_cache_in_nova img_hide_hypervisor_id img_linked_clone img_use_agent
    os_require_quiesce os_skip_agent_inject_files_at_boot os_skip_agent_inject_ssh"""
_NUMBERS = """hw_cpu_cores hw_cpu_max_cores hw_cpu_max_sockets hw_cpu_max_threads hw_cpu_sockets
    hw_cpu_threads hw_device_id hw_maxphysaddr_bits hw_numa_nodes hw_redirected_usb_ports hw_serial_port_count
    hw_video_ram img_compression_level img_version"""
# Many of these are enums in Nova. Their values change between releases, so any text is accepted.
_TEXTS = """hw_auto_disk_config hw_cdrom_bus hw_cpu_policy hw_cpu_realtime_mask hw_cpu_thread_policy
    hw_disk_bus hw_disk_type hw_ephemeral_encryption_format hw_ephemeral_encryption_secret_uuid
    hw_firmware_type hw_floppy_bus hw_input_bus hw_machine_type hw_maxphysaddr_mode hw_mem_encryption_model
    hw_mem_page_size hw_pci_numa_affinity_policy hw_pointer_model hw_rescue_bus hw_rescue_device hw_rng_model
    hw_sound_model hw_tpm_model hw_tpm_version hw_usb_model hw_video_model hw_viommu_model hw_watchdog_action
    img_config_drive img_hv_requested_version img_owner_id img_root_device_name img_signature
    img_signature_certificate_uuid img_signature_hash_method img_signature_key_type os_admin_user
    os_command_line os_distro os_secure_boot"""
_VMWARE_MODELS = {
    "lsilogicsas": "lsisas1068",
    "paravirtual": "vmpvscsi",
    "virtuale1000": "e1000",
    "virtuale1000e": "e1000e",
    "virtualpcnet32": "pcnet",
    "virtualsriovethernetcard": "sriov",
    "virtualvmxnet": "vmxnet",
    "virtualvmxnet3": "vmxnet3",
}
_ADAPTER = "vmware_adaptertype"
_LISTS = ("hw_numa_cpus", "hw_numa_mem", "traits_required")
_PER_CELL_PREFIXES = ("hw_numa_cpus.", "hw_numa_mem.")


def _text(value: object, path: str) -> str:
    if not isinstance(value, str | int | float):
        raise BadField(path, "text", value)
    return str(value)


def _model(value: object, path: str) -> str:
    model = _text(value, path).lower()
    return _VMWARE_MODELS.get(model, model)


def _platform(name: str) -> Callable[[object, str], str]:
    return lambda value, path: names.canonical(name, _text(value, path))


def _numbers(value: object, path: str) -> list[int]:
    return [fields.whole(item, path) for item in fields.optional_sequence(value, path)]


def _cpu_sets(value: object, path: str) -> list[list[int]]:
    return [
        sorted(cpu_masks.parse(cpus, path) if isinstance(cpus, str) else _numbers(cpus, path))
        for cpus in fields.optional_sequence(value, path)
    ]


_READERS: dict[str, Callable[[object, str], object]] = {
    **dict.fromkeys(_FLAGS.split(), lambda value, _: bool_from_string(value)),
    **dict.fromkeys(_NUMBERS.split(), fields.whole),
    **dict.fromkeys(_TEXTS.split(), _text),
    **{name: _platform(name) for name in names.PLATFORM_PROPERTIES},
    "hw_emulation_architecture": _platform("hw_architecture"),
    "hw_numa_cpus": _cpu_sets,
    "hw_numa_mem": _numbers,
    "hw_scsi_model": _model,
    "hw_vif_model": _model,
    "img_block_device_mapping": lambda value, _: value,
    "img_mappings": lambda value, _: value,
    "os_type": lambda value, path: _text(value, path).lower(),
    "traits_required": lambda value, path: list(fields.texts(value, path)),
}

NAMES = frozenset({*_READERS, *OLDER_NAMES.values(), _ADAPTER})


def is_read(key: str) -> bool:
    return key in NAMES or key.startswith(("trait:", *_PER_CELL_PREFIXES))


def per_cell(values: Mapping[str, T], key: str) -> list[T]:
    """Return the values of `key.0`, `key.1` and so on, up to the first that is missing."""
    return [values[name] for name in takewhile(values.__contains__, (f"{key}.{n}" for n in count()))]


def _current_names(properties: Mapping[str, object]) -> Iterator[tuple[str, object]]:
    """Yield each known property under its current name. If a name repeats, the later value wins."""
    yield from ((name, properties[older]) for name, older in OLDER_NAMES.items() if older in properties)
    if adapter := properties.get(_ADAPTER):
        yield "hw_disk_bus", "ide" if adapter == "ide" else "scsi"
        if adapter != "ide":
            yield "hw_scsi_model", adapter
    for name in properties.keys() & _READERS.keys():
        # Glance stores these three under other keys. A list comes from a request spec, already converted.
        if isinstance(properties[name], list) or name not in _LISTS:
            yield name, properties[name]
    for name in ("hw_numa_cpus", "hw_numa_mem"):
        if cells := per_cell(properties, name):
            yield name, cells
    traits = [key for key, value in properties.items() if key.startswith("trait:") and value == "required"]
    if traits:
        yield "traits_required", [key.removeprefix("trait:") for key in traits]


def read(properties: Mapping[str, object]) -> dict[str, object]:
    """Convert the properties of a Glance image. Converting the result again changes nothing."""
    renamed = sorted(dict(_current_names(properties)).items())
    return {
        name: _READERS[name](value, f"image.properties.{name}")
        for name, value in renamed
        if value is not None
    }
