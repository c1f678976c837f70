"""Generate random clouds in which one known cause rules out every host that suits a request.

The other hosts are decoys. Each lacks something that the request asks for, and may also be full, small,
disabled or in another zone. The filters run in a random order, so any of them may reject the last host.
"""

import random
import re
from dataclasses import dataclass, field

ZONE, OTHER_ZONE = "az1", "az2"
REASON = "new fans"


@dataclass
class Node:
    """A pool or a host. `size` and `free` are in units of the request's size."""

    name: str
    tier: str | None
    size: float
    free: float
    zone: str = ZONE
    state: str = "up"
    has_group_member: bool = False
    """It has a server of the request's anti-affinity group, or a volume in its hint different_host."""
    restricted: bool = False
    """It is reserved for another project, or its filter_function is false."""


@dataclass
class Cloud:
    cause: str
    rng: random.Random
    tier: str | None
    zone: str | None
    suitable: list[Node] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)

    def shuffled(self, names):
        return self.rng.sample(names, len(names))

    def is_diagnosed_by(self, code, headline, codes, words):
        """Return whether the code and text match the cause, and the first host named is a suitable one."""
        by_name = {node.name: node for node in self.nodes}
        first = next((by_name[word] for word in re.findall(r"\w+", headline) if word in by_name), None)
        return code in codes[self.cause] and words[self.cause] in headline and first in self.suitable


def _healthy(rng, name, tier):
    size = rng.randint(2, 12)
    return Node(name, tier, size, rng.randint(1, size))


def _apply_cause(node, cause, rng):
    if cause == "full":
        node.free = rng.choice([0, 0.25, 0.5])
    elif cause == "too large":
        node.size = rng.choice([0.25, 0.5])
        node.free = rng.choice([0, node.size])
    elif cause == "zone":
        node.zone = OTHER_ZONE
    elif cause in ("disabled", "down"):
        node.state = cause
    node.has_group_member |= cause == "anti-affinity"
    node.restricted |= cause == "restricted"
    return node


HOST_CAUSES = ("full", "too large", "zone", "disabled", "down", "anti-affinity", "restricted")
CAUSES = (*HOST_CAUSES, "mistyped")


def plant(seed):
    rng = random.Random(seed)
    cause = CAUSES[seed % len(CAUSES)]
    tiered = cause == "mistyped" or rng.random() < 0.85
    zone = ZONE if cause == "zone" or rng.random() < 0.5 else None
    cloud = Cloud(cause, rng, ("glod" if cause == "mistyped" else "gold") if tiered else None, zone)
    names = (f"n{number:02}x" for number in rng.sample(range(100), 100))
    cloud.suitable = [
        _apply_cause(_healthy(rng, next(names), "gold"), cause, rng) for _ in range(rng.randint(1, 4))
    ]
    decoys = []
    for _ in range(rng.randint(2, 25) if tiered else 0):
        decoys.append(node := _healthy(rng, next(names), rng.choice([None, "silver"])))
        for other_cause in rng.sample(HOST_CAUSES, rng.choice([0, 0, 1, 2])):
            _apply_cause(node, other_cause, rng)
    if cause == "mistyped":
        cloud.suitable += [node for node in decoys if node.tier]
    # Gold hosts that could never have served this request anyway.
    if zone and cause not in ("zone", "mistyped"):
        decoys += [
            _apply_cause(_healthy(rng, next(names), "gold"), "zone", rng) for _ in range(rng.randint(0, 5))
        ]
    if cause in ("full", "disabled", "down", "anti-affinity"):
        small = (_healthy(rng, next(names), "gold") for _ in range(rng.randint(0, 5)))
        decoys += [_apply_cause(node, "too large", rng) for node in small]
    cloud.nodes = cloud.shuffled([*cloud.suitable, *(node for node in decoys if node not in cloud.suitable)])
    return cloud


SERVER_CODES = {
    "full": {"not_enough_room"},
    "too large": {"too_large"},
    "zone": {"wrong_zone"},
    "disabled": {"service_disabled"},
    "down": {"service_down"},
    "anti-affinity": {"group_is_full_here"},
    "restricted": {"reserved_for_other_projects"},
    "mistyped": {"aggregate_mismatch"},
}
SERVER_WORDS = {
    "full": "full for now",
    "too large": "can never fit",
    "zone": f"is in zone {OTHER_ZONE}",
    "disabled": f"is disabled ({REASON})",
    "down": "is down",
    "anti-affinity": "of the anti-affinity group sim",
    "restricted": "reserved for other projects",
    "mistyped": "wanted 'glod'",
}
SERVER_FILTERS = [
    "ComputeFilter",
    "ComputeCapabilitiesFilter",
    "ImagePropertiesFilter",
    "ServerGroupAntiAffinityFilter",
    "ServerGroupAffinityFilter",
    "AggregateInstanceExtraSpecsFilter",
    "AggregateMultiTenancyIsolation",
]
VCPUS, RAM, DISK = 8, 8192, 40
AMOUNTS = {"VCPU": VCPUS, "MEMORY_MB": RAM, "DISK_GB": DISK}
GOLD_TRAIT, GOLD_CLASS = "CUSTOM_GOLD", "CUSTOM_GOLD_CARD"


def extra_specs(cloud):
    """Return extra specs that request gold hosts, in one of several ways."""
    ways = [{"aggregate_instance_extra_specs:tier": cloud.tier}]
    if cloud.cause != "mistyped":
        ways += [{f"trait:{GOLD_TRAIT}": "required"}, {f"resources:{GOLD_CLASS}": "1"}]
    return cloud.rng.choice(ways) if cloud.tier else {}


def inventories(cloud, node):
    """Return the total and the used amount of each resource class. Only one class is scarce."""
    scarce = cloud.rng.choice(list(AMOUNTS))
    by_class = {
        name: (int(amount * node.size), int(amount * (node.size - node.free)))
        if name == scarce
        else (amount * 12, 0)
        for name, amount in AMOUNTS.items()
    }
    return {**by_class, GOLD_CLASS: (2, 0)} if node.tier == "gold" else by_class


def metadata(node):
    """Return the metadata key and value of each of the host's aggregates."""
    pairs = [("availability_zone", node.zone), ("tier", node.tier)]
    pairs.append(("filter_tenant_id", node.restricted and "others"))
    return [(key, value) for key, value in pairs if value]
