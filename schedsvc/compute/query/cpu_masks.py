"""Sets of a guest's CPUs, written as in `0-7,^2`."""

from schedsvc.compute.reading import BadField

MOST_CPUS = 65_536


def parse(mask: str, where: str) -> set[int]:
    chosen: set[int] = set()
    excluded: set[int] = set()
    for rule in filter(None, map(str.strip, mask.split(","))):
        first, is_range, last = rule.removeprefix("^").partition("-")
        try:
            low, high = int(first), int(last if is_range else first)
        except ValueError:
            low, high = 1, 0
        if not low <= high < MOST_CPUS:
            raise BadField(where, "a list of CPUs such as 0-7,^2", mask)
        (excluded if rule.startswith("^") else chosen).update(range(low, high + 1))
    return chosen - excluded


def select(mask: str, where: str, vcpus: int) -> set[int]:
    """At least one of the guest's CPUs. A mask that begins with an exclusion starts from all of them."""
    everything = f"0-{min(vcpus, MOST_CPUS) - 1}," if mask.strip().startswith("^") else ""
    chosen = parse(everything + mask, where)
    if not chosen or max(chosen) >= vcpus:
        raise BadField(where, f"some of the flavor's {vcpus} CPUs", mask)
    return chosen
