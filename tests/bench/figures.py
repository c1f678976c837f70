"""What a timed load comes to, and the table that shows it."""

import statistics
from collections import Counter
from dataclasses import dataclass, field

NAMES = ("stock", "floor", "schedsvc")
IN_FLIGHT = 32
TURNS = 6


@dataclass
class Load:
    latencies: list
    seconds: float
    costs: dict = field(default_factory=dict)
    """Totals by name, such as of SQL statements."""

    @classmethod
    def joined(cls, loads):
        latencies = [each for load in loads for each in load.latencies]
        return cls(
            latencies,
            sum(load.seconds for load in loads),
            sum((Counter(load.costs) for load in loads), Counter()),
        )

    @property
    def p50_ms(self):
        return 1000 * statistics.median(self.latencies)

    @property
    def per_second(self):
        return len(self.latencies) / self.seconds

    def each(self):
        return ", ".join(f"{total / len(self.latencies):.2f} {name}" for name, total in self.costs.items())


@dataclass
class Run:
    """One scheduler on one fleet."""

    first: Load
    serial: Load
    burst: Load
    rss_mib: float
    realistic: Load | None = None
    """For the floor, its usual load in turns with schedsvc's realistic one."""
    replicas: list = field(default_factory=list)
    """The burst again, on one replica, on two and on three."""


def show(title, runs):
    """`runs` has `floor`, `stock` and `schedsvc`."""
    floor, stock, ours = (runs[name] for name in ("floor", "stock", "schedsvc"))
    print(f"\n{title}\n{'':10}{'first ms':>10}{'p50 ms':>10}{'per s':>10}{'RSS MiB':>10}  for each decision")
    for name, run in runs.items():
        figures = (run.first.p50_ms, run.serial.p50_ms, run.burst.per_second, run.rss_mib)
        costs = f"alone {run.serial.each()}; in a burst {run.burst.each()}"
        print(f"{name:10}{''.join(f'{figure:10.2f}' for figure in figures)}  {costs}")
    print(f"p50: {ours.serial.p50_ms / floor.serial.p50_ms:.2f}x the floor")
    print(f"memory: {ours.rss_mib / stock.rss_mib:.2f}x stock")
    for name, load, of_floor in (
        ("throughput", ours.burst, floor.burst),
        ("realistic load", ours.realistic, floor.realistic or floor.burst),
    ):
        over_floor, over_stock = (load.per_second / other.per_second for other in (of_floor, stock.burst))
        print(f"{name}: {load.per_second:.1f} per s, {over_floor:.2f}x the floor, {over_stock:.0f}x stock")
    for count, load in enumerate(ours.replicas, 1):
        over_one = load.per_second / ours.replicas[0].per_second
        print(f"replicas, {count}: {load.per_second:.1f} per s, {over_one:.2f}x one")


def skewed(dice, choices):
    """The nth is drawn in proportion to 1/n."""
    return dice.choices(choices, [1 / rank for rank in range(1, len(choices) + 1)])[0]
