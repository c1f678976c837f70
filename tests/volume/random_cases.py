"""Random reports, types, hints and options. Few distinct values, so that boundaries and ties are common."""

import json
import random
import uuid

from schedsvc.engine.weighing import draws

CASES_PER_CONF = 10
FILTERS = [
    "AvailabilityZoneFilter",
    "CapacityFilter",
    "CapabilitiesFilter",
    "DriverFilter",
    "JsonFilter",
    "SameBackendFilter",
    "DifferentBackendFilter",
    "InstanceLocalityFilter",
    "IgnoreAttemptedHostsFilter",
]
WEIGHERS = [
    "CapacityWeigher",
    "AllocatedCapacityWeigher",
    "VolumeNumberWeigher",
    "GoodnessWeigher",
    "ChanceWeigher",
]
HANDLERS = ["OrderedHostWeightHandler"] * 3 + ["stochastic.StochasticHostWeightHandler"]
ZONES = ["az1", "az1", "az2"]
CAPABILITIES = {
    "tier": ["ssd", "hdd", ["ssd", "nvme"], "", None],
    "iops": [100, 500, 500.0, "500", "lots", [50, 900]],
    "dedupe": [True, False, "True", "yes", 1, [True, False]],
    "array": [{"model": "x9", "disks": 12}, {"model": "x1"}, "x9"],
    "multiattach": [True, False],
    "online_extend_support": [True, False, None],
    "QoS_support": [True, False],
}
SPECS = {
    "tier": [
        "ssd",
        "<or> ssd <or> hdd",
        "s== hdd",
        "s!= hdd",
        "<in> sd",
        "s< ss",
        "s>= hdd",
        "ss.*",
        "<or>",
        None,
    ],
    "capabilities:iops": [
        "= 100",
        ">= 500",
        "<= 500",
        "== 500",
        "!= 100",
        "500",
        "s> 4",
        ">=",
        ">= many",
        "<in> 5",
    ],
    "dedupe": ["<is> True", "<is> False", "True", "<is> maybe", "s== True"],
    "capabilities:array:model": ["x9", "<in> x", "s<= x5"],
    "capabilities:array:disks": [">= 12", "12"],
    "storage_protocol": ["iscsi", "iSCSI", "fc", "<or> NFS <or> FC", "<in> NVMe", "ceph"],
    "volume_backend_name": ["lvm", "<or> lvm <or> san"],
    "provisioning:type": ["thick", "thin"],
    "vendor:anything": ["ignored"],
    "thin_provisioning_support": ["<is> True"],
    "free_capacity_gb": [">= 50"],
}
VARIABLES = [
    "volume.size",
    "stats.free_capacity_gb",
    "stats.total_capacity_gb",
    "stats.allocated_capacity_gb",
    "stats.reserved_percentage",
    "stats.QoS_support",
    "capabilities.total_capacity_gb",
    "qos.limit",
]
ODD_VARIABLES = [
    "capabilities.iops",
    "capabilities.tier",
    "extra.tier",
    "stats.host",
    "stats.nothing",
    "volume.id",
]
ATTRIBUTES = [
    "$free_capacity_gb",
    "$total_capacity_gb",
    "$allocated_capacity_gb",
    "$provisioned_capacity_gb",
    "$max_over_subscription_ratio",
    "$capabilities.iops",
    "$capabilities.array.disks",
    "$capabilities.tier",
    "$service.availability_zone",
    "$pool_name",
    "$host",
    "$backend_id",
    "$multiattach",
    "$nothing",
    "$thin_provisioning_support",
    "$storage_protocol",
    "$volume_backend_name",
    "$cluster_name",
]


class CaseGenerator(random.Random):
    def chance(self, odds):
        return self.random() < odds

    def some(self, table, odds):
        return {key: self.choice(values) for key, values in table.items() if self.chance(odds)}

    def uuid(self):
        return str(uuid.UUID(int=self.getrandbits(128), version=4))

    def conf(self):
        multipliers = [1.0, 1.0, -1.0, 2.5, -0.5, 0.0]
        return {
            "scheduler_default_filters": self.sample(FILTERS, self.randint(0, len(FILTERS))),
            "scheduler_default_weighers": self.sample(WEIGHERS, self.choice([0, 1, 1, 2, 2, 3, 5])),
            "scheduler_weight_handler": f"cinder.scheduler.weights.{self.choice(HANDLERS)}",
            "max_over_subscription_ratio": self.choice(["20.0", "1.5", "auto"]),
            "capacity_weight_multiplier": self.choice(multipliers),
            "allocated_capacity_weight_multiplier": self.choice(multipliers),
            "volume_number_multiplier": self.choice(multipliers),
        }

    def term(self, depth):
        if depth <= 0 or self.chance(0.3):
            return self.choice(
                self.choice(
                    [VARIABLES] * 5 + [["0", "1", "2", "10", "50", "100", "0.5"]] * 5 + [ODD_VARIABLES]
                )
            )
        left, right = self.term(depth - 1), self.term(depth - 1)
        if self.chance(0.2):
            return self.choice(
                [f"max({left}, {right})", f"min({left}, {right}, 75)", f"abs({left})", f"-{left}"]
            )
        return f"{left} {self.choice('++--*/')} {right}"

    def condition(self):
        if self.chance(0.15):
            return self.choice(["stats.storage_protocol == 'iscsi'", 'capabilities.storage_protocol != "FC"'])
        # The number keeps a name from standing directly before and/or.
        return f"{self.term(1)} {self.choice(['<', '<=', '>', '>=', '==', '!=', '<>'])} {self.term(1)} + 0"

    def function(self):
        """Only forms that stock evaluates as written."""
        return self.choice(
            [
                self.condition(),
                f"{self.condition()} {self.choice(['and', 'or', '&&', 'OR'])} {self.condition()}",
                f"{self.condition()} ? {self.term(1)} : {self.term(0)}",
                f"not {self.condition()}",
                self.term(2),
                self.choice(["2 ^ 3", "50", "101", "1 +", "", None, 25, True]),
            ]
        )

    def any_expression(self, depth):
        if depth <= 0:
            return self.choice(
                [*VARIABLES, *ODD_VARIABLES, "0", "1", "2", "7", "2.5", "'ssd'", '"5"', "word"]
            )
        parts = [self.any_expression(depth - self.choice([1, 1, 2])) for _ in range(5)]
        sign = self.choice(["+", "-", "*", "/", "<", ">=", "==", "<>", "and", "or", "&&", "||"])
        forms = ["{0} # {1}"] * 4 + [
            "{0} # {1} # {2}",
            "{0}#{1}",
            "({0})",
            "-{0}",
            "not {0}",
            "!{0}",
            "{0} ^ 2 #  1",
        ]
        forms += ["{0} ? {1} : {2}", "{0} ? {1} : {2} ? {3} : {4}", "max({0}, {1})", "abs({0})", "{0} #"]
        return self.choice(forms).replace("#", sign).format(*parts)

    def query(self, depth=2):
        if depth and self.chance(0.4):
            return [
                self.choice(["and", "or", "not"]),
                *(self.query(depth - 1) for _ in range(self.randint(0, 3))),
            ]
        constants = [
            self.choice([0, 1, 50, 100, 500, 1000, 1.5] * 2 + ["az1", "ssd", "p0", True, "", None, []])
        ]
        operator = self.choice(["=", "<", ">", "<=", ">=", ">=", "in"])
        return [operator, self.choice(ATTRIBUTES), *constants * self.choice([1, 1, 1, 2, 0])]

    def pool(self, functions):
        total = self.choice([100, 100, 500, 1000, 1024, 0])
        figures = {
            "total_capacity_gb": [total] * 12 + ["infinite", "unknown"],
            "free_capacity_gb": [total, total // 2, total // 10, 10, 0, 49, 50] * 3 + ["infinite", "unknown"],
        }
        optional = {
            "allocated_capacity_gb": [0, 10, 50, 400],
            "provisioned_capacity_gb": [0, 40, 50, 90, 950, 3000],
            "reserved_percentage": [0, 0, 5, 10, 33, 100],
            "thin_provisioning_support": [True, True, False],
            "thick_provisioning_support": [True, False],
            "max_over_subscription_ratio": [1, 1.0, "2.0", 20, "auto", "auto", 0.5, "1.05"],
        }
        pool = {**self.some(figures, 0.98), **self.some(optional, 0.7), **self.some(CAPABILITIES, 0.7)}
        if functions:
            return pool | {name: self.function() for name in functions if self.chance(0.4)}
        # Stock cuts fractions off the figures that a function reads, so only other pools have them.
        for key in ("total_capacity_gb", "free_capacity_gb", "provisioned_capacity_gb"):
            if isinstance(pool.get(key), int) and self.chance(0.3):
                pool[key] += self.choice([0.004, 0.005, 0.37, 0.5, 0.996, -0.004])
        return pool

    def backend(self, number, functions):
        name = self.choice(["lvm", "san", "nas"])
        service = {
            "id": number,
            "host": f"node{number}@{name}",
            "cluster_name": f"cluster{number}@{name}" if self.chance(0.2) else None,
            "availability_zone": self.choice(ZONES),
        }
        shared = {
            "volume_backend_name": [name],
            "vendor_name": ["Example"],
            "storage_protocol": ["iSCSI", "iscsi", "FC", "nfs", "NVMe-oF", "ceph"],
        }
        capabilities = self.some(shared, 0.9)
        if self.chance(0.25):
            capabilities |= self.pool(functions)
            names = [capabilities.get("volume_backend_name", "_pool0")]
        else:
            names = [f"p{n}" for n in range(self.choice([0, 1, 1, 2, 3]))]
            capabilities["pools"] = [
                {"pool_name": n, **self.pool(functions), **self.some(shared, 0.1)} for n in names
            ]
            capabilities |= {name: self.function() for name in functions if self.chance(0.2)}
        homes = [
            {
                "host": f"{service['host']}#{n}",
                "cluster_name": service["cluster_name"] and f"{service['cluster_name']}#{n}",
            }
            for n in names
        ]
        return {"service": service, "capabilities": capabilities}, homes

    def hints(self, volumes):
        def ids():
            listed = [volume["id"] for volume in self.sample(volumes, min(len(volumes), self.randint(1, 4)))]
            return self.choice([listed] * 6 + [*listed[:1], [], [self.uuid()], "nonsense"])

        hints = {"same_host": [ids()], "different_host": [ids()], "local_to_instance": [self.uuid()]}
        return self.some(hints, 0.15) | self.some({"query": [json.dumps(self.query())]}, 0.3)

    def spec(self, size, **properties):
        zones = {"availability_zones": [["az1"], ["az2", "az1"], [], ["az2"]]}
        return {
            "volume_id": "a-volume",
            "volume_type": {"name": "a-type", "extra_specs": self.some(SPECS, self.choice([0, 0.08, 0.15]))},
            "volume_properties": {
                "size": size,
                "qos_specs": self.choice([None, {"limit": "75"}]),
                **properties,
            },
            **self.some(zones, 0.4),
        }


def case(seed):
    dice, conf = CaseGenerator(seed), CaseGenerator(-(seed // CASES_PER_CONF) - 1).conf()
    plugins = conf["scheduler_default_filters"] + conf["scheduler_default_weighers"]
    readers = {"filter_function": "DriverFilter", "goodness_function": "GoodnessWeigher"}
    functions = [name for name, plugin in readers.items() if plugin in plugins and dice.chance(0.5)]
    made = [dice.backend(number, functions) for number in range(dice.randint(2, 5))]
    homes = [home for _, its in made for home in its] or [{"host": "gone@lvm#p0", "cluster_name": None}]
    names = [home["cluster_name"] or home["host"] for home in homes]
    volumes = [{"id": dice.uuid(), **dice.choice(homes)} for _ in range(dice.randint(0, 8))]
    operation = dice.choice(["create_volume"] * 6 + ["extend_volume", "retype_volume", "create_group"])
    size, home = dice.choice([1, 1, 9, 10, 45, 50, 51, 100, 900]), dice.choice(homes)
    spec, properties = dice.spec(size), {"scheduler_hints": dice.hints(volumes)}
    if operation == "create_volume":
        if dice.chance(0.15):
            spec["resource_backend"] = dice.choice([name := dice.choice(names), name.partition("#")[0]])
        if dice.chance(0.2):
            properties["retry"] = {"num_attempts": 1, "backends": [dice.choice(names)]}
    elif operation == "create_group":
        spec, properties = dice.spec(0, availability_zone=dice.choice([None, *ZONES])), {}
    else:
        spec = dice.spec(size, attach_status=dice.choice(["attached", "detached"]), **home)
    return {
        "seed": seed,
        "conf": conf,
        "backends": [backend for backend, _ in made],
        "pools": names,
        "volumes": volumes,
        "server_host": dice.choice(["node0", "node1", "cluster1"]),
        "operation": operation,
        "spec": spec,
        "properties": properties,
        "home": home["cluster_name"] or home["host"],
        "new_size": size + dice.choice([1, 10, 50]),
        "policy": dice.choice(["never", "on-demand", "on-demand"]),
        "other_members": [dice.spec(0) for _ in range(dice.randint(0, 2))],
        "lottery": draws(seed, 0, 1)[0],
        "chances": draws(seed, 1, len(names)).tolist(),
    }
