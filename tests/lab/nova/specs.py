"""Request specs as the conductor sends them."""

import uuid

PROJECT, USER = "a" * 32, "b" * 32
TOKEN = "gAAAAAB-a-users-token-that-must-stay-secret"
VCPUS, RAM, DISK = 2, 4096, 20


def new_id():
    return str(uuid.uuid4())


def wrap(kind, version, /, **fields):
    return {
        "nova_object.name": kind,
        "nova_object.namespace": "nova",
        "nova_object.version": version,
        "nova_object.data": fields,
    }


def flavor(extra_specs=None, **sizes):
    fields = {"vcpus": VCPUS, "memory_mb": RAM, "root_gb": DISK, "ephemeral_gb": 0, "swap": 0, "name": "sim"}
    rest = {
        "id": 1,
        "flavorid": "sim",
        "rxtx_factor": 1.0,
        "vcpu_weight": 0,
        "disabled": False,
        "is_public": True,
    }
    return wrap(
        "Flavor", "1.2", **{**fields, **rest, **sizes}, extra_specs=extra_specs or {}, description=None
    )


def image(disk_format="raw", **properties):
    props = wrap("ImageMetaProps", "1.38", **properties)
    return wrap(
        "ImageMeta", "1.8", id=str(uuid.UUID(int=7)), name="sim", disk_format=disk_format, properties=props
    )


def group(policy, group_id=None, members=(), hosts=(), **rules):
    return wrap(
        "InstanceGroup",
        "1.11",
        uuid=group_id or new_id(),
        name="sim",
        user_id=USER,
        project_id=PROJECT,
        policy=policy,
        policies=[policy],
        members=list(members),
        hosts=list(hosts),
        _rules={key: str(value) for key, value in rules.items()},
    )


def destination(cell=None, database="none:///", **fields):
    if cell is not None:
        addresses = {"database_connection": database, "transport_url": "none:///"}
        fields["cell"] = wrap("CellMapping", "1.1", uuid=cell, name="cell", disabled=False, **addresses)
    return wrap("Destination", "1.4", **fields)


def request_group(requester_id, resources, **fields):
    empty = {"required_traits": [], "forbidden_traits": [], "aggregates": [], "forbidden_aggregates": []}
    fields = {**empty, "use_same_provider": True, "in_tree": None, "provider_uuids": [], **fields}
    return wrap("RequestGroup", "1.3", requester_id=requester_id, resources=resources, **fields)


def networks(*entries):
    objects = [
        wrap("NetworkRequest", "1.3", **{"network_id": None, "port_id": None, **each}) for each in entries
    ]
    return wrap("NetworkRequestList", "1.1", objects=objects)


def spec(servers, **fields):
    unset = ("numa_topology", "availability_zone", "ignore_hosts", "force_hosts", "force_nodes", "retry")
    usual = {
        **dict.fromkeys((*unset, "requested_destination", "instance_group")),
        "instance_uuid": servers[0],
        "num_instances": len(servers),
        "project_id": PROJECT,
        "user_id": USER,
        "flavor": flavor(),
        "image": image(),
        "is_bfv": False,
        "scheduler_hints": {},
        "pci_requests": wrap("InstancePCIRequests", "1.1", requests=[]),
        "security_groups": wrap(
            "SecurityGroupList", "1.1", objects=[wrap("SecurityGroup", "1.2", name="default")]
        ),
        "requested_resources": [],
        "request_level_params": wrap("RequestLevelParams", "1.1"),
        "requested_networks": networks(),
    }
    return wrap("RequestSpec", "1.15", **{**usual, **fields})
