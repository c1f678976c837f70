"""Time an 8-cell guest on a 16-cell host, and compare with stock: `tox -e numa-benchmark`."""

import subprocess
import sys
import time
from pathlib import Path

from tests.compute.hardware import objects, ours
from tests.compute.hardware.objects import GIB
from tests.compute.hardware.oracle import ask_stock
from tests.lab.environments import environment

STOCK_TIMEOUT_SECONDS = 120
OUR_REPEATS = 50


def _case(free_cells, *, device_on=(), devices=0, physnet_on=None):
    cells = [
        objects.cell(
            number,
            dedicated=16,
            threads=2,
            pinned=() if number < free_cells else range(14),
            network_metadata=objects.networks(*["red"] * (number == physnet_on)),
        )
        for number in range(16)
    ]
    return ours.make_case(
        objects.topology(*cells),
        objects.pools(*(objects.pool(1, number) for number in device_on)),
        guest=objects.guest(*[(0, 4, 4 * GIB)] * 8, policy="dedicated"),
        devices=objects.devices(*[objects.device(devices, policy="required")] * bool(devices)),
        networks=objects.networks("red"),
        timed=True,
    )


CASES = {
    "every cell has room": _case(16),
    "only 7 cells have room": _case(7),
    "the physnet is on the last cell": _case(16, physnet_on=15),
    "the physnet is on a full cell": _case(15, physnet_on=15),
    "9 devices wanted, one to a cell": _case(16, device_on=range(16), devices=9),
}


def _time_ours(case):
    """Return the mean time and the result. Each host has a new name, so that nothing is cached."""
    started = time.process_time()
    verdicts = [ours.numa_verdict(case, ours.host_of(case, f"{id(case)}-{i}")) for i in range(OUR_REPEATS)]
    return (time.process_time() - started) / OUR_REPEATS, ours.candidates_left(case, verdicts[0])


def main():
    timeout = float(sys.argv[1]) if sys.argv[1:] else STOCK_TIMEOUT_SECONDS
    nova_env = environment(Path(__file__).parents[2] / "lab/nova-requirements.txt")
    print(f"{'8 pinned cells on 16':34}{'fits':>5}{'schedsvc':>12}{'stock':>14}{'ratio':>12}")
    for name, case in CASES.items():
        seconds, passing = _time_ours(case)
        try:
            (stock,) = ask_stock(nova_env, [case], timeout=timeout)
            if stock["numa"] != passing:
                sys.exit(f"{name}: the answers differ")
            stock_time, ratio = f"{stock['seconds'] * 1000:,.1f} ms", f"{stock['seconds'] / seconds:,.0f}"
        except subprocess.TimeoutExpired:
            stock_time, ratio = f"none in {timeout:.0f} s", ""
        fits = "yes" if passing else "no"
        print(f"{name:34}{fits:>5}{seconds * 1000:>9.2f} ms{stock_time:>14}{ratio:>12}", flush=True)


if __name__ == "__main__":
    main()
