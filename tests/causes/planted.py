"""Random clouds in which one known cause stops every host that was meant for a request.

The other hosts are decoys. Each differs from what the request asks for, and may be full, small, disabled or
in another zone besides. Filters come in a random order, so the funnel ends anywhere.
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
    has_relative: bool = False
    """A server of the request's anti-affinity group, or a volume in its hint different_host."""
    barred: bool = False
    """Reserved for another project, or with a filter_function that is false."""


@dataclass
class Cloud:
    cause: str
    dice: random.Random
    tier: str | None
    zone: str | None
    meant: list[Node] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)

    def shuffled(self, names):
        return self.dice.sample(names, len(names))

    def is_named_by(self, code, headline, codes, words):
        """`codes` and `words` say, by cause, what is right. The first host named must be a meant one."""
        by_name = {node.name: node for node in self.nodes}
        first = next((by_name[word] for word in re.findall(r"\w+", headline) if word in by_name), None)
        return code in codes[self.cause] and words[self.cause] in headline and first in self.meant


def _healthy(dice, name, tier):
    size = dice.randint(2, 12)
    return Node(name, tier, size, dice.randint(1, size))


def _afflict(node, cause, dice):
    if cause == "full":
        node.free = dice.choice([0, 0.25, 0.5])
    elif cause == "too large":
        node.size = dice.choice([0.25, 0.5])
        node.free = dice.choice([0, node.size])
    elif cause == "zone":
        node.zone = OTHER_ZONE
    elif cause in ("disabled", "down"):
        node.state = cause
    node.has_relative |= cause == "anti-affinity"
    node.barred |= cause == "barred"
    return node


AFFLICTIONS = ("full", "too large", "zone", "disabled", "down", "anti-affinity", "barred")
CAUSES = (*AFFLICTIONS, "mistyped")


def plant(seed):
    dice = random.Random(seed)
    cause = CAUSES[seed % len(CAUSES)]
    tiered = cause == "mistyped" or dice.random() < 0.85
    zone = ZONE if cause == "zone" or dice.random() < 0.5 else None
    cloud = Cloud(cause, dice, ("glod" if cause == "mistyped" else "gold") if tiered else None, zone)
    names = (f"n{number:02}x" for number in dice.sample(range(100), 100))
    cloud.meant = [
        _afflict(_healthy(dice, next(names), "gold"), cause, dice) for _ in range(dice.randint(1, 4))
    ]
    decoys = []
    for _ in range(dice.randint(2, 25) if tiered else 0):
        decoys.append(node := _healthy(dice, next(names), dice.choice([None, "silver"])))
        for each in dice.sample(AFFLICTIONS, dice.choice([0, 0, 1, 2])):
            _afflict(node, each, dice)
    if cause == "mistyped":
        cloud.meant += [node for node in decoys if node.tier]
    # Gold hosts that could never have served this request anyway.
    if zone and cause not in ("zone", "mistyped"):
        decoys += [
            _afflict(_healthy(dice, next(names), "gold"), "zone", dice) for _ in range(dice.randint(0, 5))
        ]
    if cause in ("full", "disabled", "down", "anti-affinity"):
        small = (_healthy(dice, next(names), "gold") for _ in range(dice.randint(0, 5)))
        decoys += [_afflict(node, "too large", dice) for node in small]
    cloud.nodes = cloud.shuffled([*cloud.meant, *(node for node in decoys if node not in cloud.meant)])
    return cloud


SERVER_CODES = {
    "full": {"not_enough_room"},
    "too large": {"too_large"},
    "zone": {"wrong_zone"},
    "disabled": {"service_disabled"},
    "down": {"service_down"},
    "anti-affinity": {"group_is_full_here"},
    "barred": {"reserved_for_other_projects"},
    "mistyped": {"aggregate_mismatch"},
}
SERVER_WORDS = {
    "full": "full for now",
    "too large": "can never fit",
    "zone": f"is in zone {OTHER_ZONE}",
    "disabled": f"is disabled ({REASON})",
    "down": "is down",
    "anti-affinity": "of the anti-affinity group sim",
    "barred": "reserved for other projects",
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


def marking(cloud):
    """How a flavor asks for gold hosts, as its extra specs."""
    ways = [{"aggregate_instance_extra_specs:tier": cloud.tier}]
    if cloud.cause != "mistyped":
        ways += [{f"trait:{GOLD_TRAIT}": "required"}, {f"resources:{GOLD_CLASS}": "1"}]
    return cloud.dice.choice(ways) if cloud.tier else {}


def inventories(cloud, node):
    """By resource class, the total and the amount used. Only one class is scarce."""
    scarce = cloud.dice.choice(list(AMOUNTS))
    found = {
        name: (int(amount * node.size), int(amount * (node.size - node.free)))
        if name == scarce
        else (amount * 12, 0)
        for name, amount in AMOUNTS.items()
    }
    return {**found, GOLD_CLASS: (2, 0)} if node.tier == "gold" else found


def metadata(node):
    """Of each of the host's aggregates."""
    found = [("availability_zone", node.zone), ("tier", node.tier)]
    return [(key, value) for key, value in (*found, ("filter_tenant_id", node.barred and "others")) if value]
