"""Small snapshots, and seeded histories for them."""

import csv
import io
import random

from tests.cli.samples import host
from tests.docs.pages import ROOT

PACKING = ("--config-file", ROOT / "etc/packing.conf")
SIZES = {(1, 2048): 10, (2, 4096): 5, (4, 8192): 3, (2, 16384): 1, (8, 32768): 1}


def hosts(*entries, **more):
    return {"service": "compute", "hosts": list(entries), **more}


def uniform(count, vcpus=16, memory_mb=49152):
    return hosts(*(host(f"h{n}", vcpus, memory_mb) for n in range(count)))


def pools(*entries, **more):
    return {"service": "volume", "hosts": [{"host": "n@b", "capabilities": {"pools": list(entries)}}], **more}


def as_csv(rows):
    writer = csv.DictWriter(text := io.StringIO(), list({key: None for row in rows for key in row}))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def random_rows(seed, count, lifetime=60):
    dice = random.Random(seed)
    sizes = dice.choices(list(SIZES), list(SIZES.values()), k=count)
    return [
        {"start": n, "end": n + 1 + int(dice.expovariate(1 / lifetime)), "vcpus": c, "memory_mb": m}
        for n, (c, m) in enumerate(sizes)
    ]
