"""Random flavors, images, hints and prefilter options."""

import random
import uuid

from schedsvc.nova.options import SWITCHES

TRUTH = ["true", "True", "false", "1", "no"]
EXTRA_SPECS = {
    "resources:VCPU": ["0", "3", "-1", "x"],
    "resources:MEMORY_MB": ["0", "100"],
    "resources:DISK_GB": ["0", " 7"],
    "resources:PCPU": ["2", "0"],
    "resources:CUSTOM_BAREMETAL": ["1", "0"],
    "resources:NOT_A_CLASS": ["1"],
    "resources1:VGPU": ["1", "0"],
    "resources_a-b:CUSTOM_FPGA": ["2"],
    "resources_a-b:MEMORY_MB": ["64"],
    "resources a:VGPU": ["1"],
    "trait:CUSTOM_GOLD": ["required", "forbidden", "preferred"],
    "trait:HW_CPU_X86_AVX2": ["required", "forbidden"],
    "trait1:CUSTOM_NVIDIA": ["required", "forbidden"],
    "group_policy": ["none", "isolate", "odd"],
    "hw:cpu_policy": ["dedicated", "dedicated", "mixed", "mixed", "shared"],
    "hw:cpu_thread_policy": ["require", "isolate", "prefer"],
    "hw:emulator_threads_policy": ["isolate", "share"],
    "hw:cpu_dedicated_mask": ["0", "^0", "0-2,^1", " 1 , ", "^0-1"],
    "hw:cpu_realtime": TRUTH,
    "hw:cpu_realtime_mask": ["^0", "1-2", "1"],
    "hw:mem_encryption": TRUTH,
    "hw:mem_encryption_model": ["amd-sev", "amd-sev-es", "amd-sev-snp", "intel-tdx"],
    "hw:pmem": ["4GB", "small, small,big-one", ","],
    "hw:tpm_version": ["1.2", "2.0", "2.0"],
    "hw:tpm_model": ["tpm-tis", "tpm-crb"],
    "hw:tpm_secret_security": ["user", "host", "deployment", "odd"],
    "hw:pci_numa_affinity_policy": ["socket", "required", "preferred"],
    "os:secure_boot": ["required", "optional", "disabled"],
    "hw:maxphysaddr_mode": ["passthrough", "emulate"],
    "hw:virtio_packed_ring": TRUTH,
    "hw:ephemeral_encryption": TRUTH,
    "hw:ephemeral_encryption_format": ["luks", "luksv2", "plain"],
    "hw:sound_model": ["virtio", "ich9"],
    "accel:device_profile": ["fpga", ""],
    "quota:cpu_shares": ["512"],
}
# The extra specs that an image can also set.
SHARED = [
    "cpu_policy",
    "cpu_thread_policy",
    "cpu_realtime_mask",
    "tpm_version",
    "tpm_model",
    "secure_boot",
    "mem_encryption",
    "mem_encryption_model",
    "pci_numa_affinity_policy",
    "maxphysaddr_mode",
    "virtio_packed_ring",
    "ephemeral_encryption",
    "ephemeral_encryption_format",
    "sound_model",
]
PROPERTIES = {
    "trait:CUSTOM_GOLD": ["required"],
    "trait:CUSTOM_LICENSED": ["required"],
    "hw_architecture": ["x86_64", "aarch64", "amd64", "sparc"],
    "hw_emulation_architecture": ["aarch64", "s390x"],
    "hw_disk_bus": ["virtio", "scsi", "xen"],
    "hw_cdrom_bus": ["ide", "sata"],
    "hw_video_model": ["none", "virtio", "qxl"],
    "hw_vif_model": ["virtio", "e1000", "spapr-vlan"],
    "hw_viommu_model": ["intel", "auto"],
    "hw_firmware_stateless": ["true", "false"],
    **{key.replace(":", "_"): values for key, values in EXTRA_SPECS.items() if key.split(":")[-1] in SHARED},
}
METADATA = {
    "availability_zone": ["east", "west"],
    "filter_tenant_id": ["p1", "p2", "p1,p2"],
    "filter_tenant_id_2": ["p1", "p3"],
    "owner": ["p1"],
    "trait:CUSTOM_GOLD": ["required", "forbidden"],
    "trait:CUSTOM_LICENSED": ["required"],
    "trait:HW_CPU_HYPERTHREADING": ["required"],
    "trait:OWNER_NOVA": ["required"],
}


def some(rng, table, share):
    return {key: rng.choice(values) for key, values in table.items() if rng.random() < share}


def ids(rng, most, least=0):
    return [str(uuid.UUID(int=rng.getrandbits(128))) for _ in range(rng.randint(least, most))]


def _network(rng):
    segments = {segment: ids(rng, 2, rng.random() < 0.9) for segment in ids(rng, 2, 2)}
    networks = ids(rng, 2, 2)
    subnets = [
        {"id": subnet, "network_id": rng.choice(networks), "segment_id": rng.choice([None, *segments])}
        for subnet in ids(rng, 3, 3)
    ]
    ports = [
        {"id": port, "network_id": rng.choice(networks)}
        | {"fixed_ips": [{"subnet_id": each["id"]} for each in rng.sample(subnets, rng.randint(0, 2))]}
        | some(rng, {"binding:vnic_type": ["normal", "direct", "remote-managed"]}, 0.6)
        for port in ids(rng, 2, 2)
    ]
    extensions = [{"alias": "segment"}] if rng.random() < 0.85 else []
    wanted = [{"network_id": each, "port_id": None} for each in (*networks, "none")]
    wanted += [
        {"network_id": rng.choice([None, each["network_id"]]), "port_id": each["id"]} for each in ports
    ]
    known = {"segments": segments, "subnets": subnets, "ports": ports, "extensions": extensions}
    return known, rng.sample(wanted, rng.choice([0, 1, 1, 2]))


def _groups(rng):
    pci = [
        {
            "count": 1,
            "spec": [{"vendor_id": "8086"}],
            "request_id": each,
            "alias_name": rng.choice([None, "gpu"]),
        }
        for each in ids(rng, rng.choice([0, 0, 2]))
    ]
    suffixes = [f"{each['request_id']}-0" for each in pci] + ids(rng, rng.choice([0, 0, 2]))
    options = {
        "required_traits": [["CUSTOM_PHYSNET_A"], ["CUSTOM_VNIC_TYPE_NORMAL", "CUSTOM_GOLD"]],
        "forbidden_traits": [["CUSTOM_SLOW"]],
        "aggregates": [[ids(rng, 2, 1)], [ids(rng, 2, 1), ids(rng, 1, 1)]],
        "forbidden_aggregates": [ids(rng, 2, 1)],
        "in_tree": ids(rng, 1, 1),
    }
    resources = [{"NET_BW_EGR_KILOBIT_PER_SEC": 1000}, {"CUSTOM_PCI_8086": 1, "VGPU": 0}, {"DISK_GB": 5}]
    groups = [
        {"requester_id": s, "resources": rng.choice(resources), **some(rng, options, 0.2)} for s in suffixes
    ]
    return pci, groups


def case(seed):
    rng = random.Random(seed)
    network, wanted = _network(rng)
    pci, groups = _groups(rng)
    busy = rng.choice([0, 0.05, 0.1, 0.25])
    properties = some(rng, PROPERTIES, busy / 2) | some(
        rng, {"hw_firmware_type": ["uefi"] * 5 + ["bios"]}, 0.8
    )
    places = {"host": ["h"], "node": ["n"], "aggregates": [[",".join(ids(rng, 2, 1))]]}
    params = {
        "root_required": [["CUSTOM_ROOT"], ["OWNER_NOVA"]],
        "root_forbidden": [["CUSTOM_OLD"]],
        "same_subtree": [[[each["requester_id"] for each in groups]]] if groups else [[]],
    }
    switches = {option.dest: rng.random() < 0.5 for option in SWITCHES}
    switches["placement_aggregate_required_for_tenants"] &= rng.random() < 0.3
    request = {
        "instance_uuid": ids(rng, 1, 1)[0],
        "project_id": rng.choice(["p1", "p2", "p9"]),
        "availability_zone": rng.choice([None, "east", "nova"]),
        "is_bfv": rng.random() < 0.3,
        "force_hosts": rng.choice([None] * 7 + [["h"]]),
        "force_nodes": rng.choice([None] * 12 + [["n"]]),
        "scheduler_hints": some(rng, {"group": [ids(rng, 1, 1)], "same_host": [ids(rng, 2, 1)]}, 0.2),
        "flavor": {"name": "f", "vcpus": rng.randint(3, 8), "memory_mb": rng.choice([512, 4096])}
        | {
            "root_gb": rng.choice([0, 20]),
            "ephemeral_gb": rng.choice([0, 5]),
            "swap": rng.choice([0, 1, 1024, 1025]),
        }
        | {"extra_specs": some(rng, EXTRA_SPECS, busy)},
        "image": {"disk_format": rng.choice(["raw", "qcow2", "iso", "odd"]), "properties": properties},
        "destination": rng.choice(
            [None, some(rng, {**places, "forbidden_aggregates": [ids(rng, 2, 1)]}, 0.2)]
        ),
        "params": some(rng, params, 0.15),
        "numa_cells": rng.random() < 0.1,
        "policy": rng.choice([None, None, "affinity"]),
        "networks": wanted,
        "pci": pci,
        "groups": groups,
    }
    return {
        "seed": seed,
        "conf": {"scheduler": switches, "workarounds": {"disable_fallback_pcpu_query": rng.random() < 0.3}},
        "aggregates": [{"uuid": each, "metadata": some(rng, METADATA, 0.25)} for each in ids(rng, 4)],
        "oldest_compute": rng.choice([72, 73, 74, 74]),
        "named_nodes": ids(rng, 2, rng.random() < 0.8),
        "network": network,
        "request": request,
    }
