"""Parse CPU masks such as `0-7,^2`."""

from schedsvc.engine.fields import BadField

MAX_CPUS = 65_536


def parse(mask: str, path: str) -> set[int]:
    included: set[int] = set()
    excluded: set[int] = set()
    for rule in filter(None, map(str.strip, mask.split(","))):
        first, is_range, last = rule.removeprefix("^").partition("-")
        try:
            low, high = int(first), int(last if is_range else first)
        except ValueError:
            low, high = 1, 0
        if not low <= high < MAX_CPUS:
            raise BadField(path, "a list of CPUs such as 0-7,^2", mask)
        (excluded if rule.startswith("^") else included).update(range(low, high + 1))
    return included - excluded


def select(mask: str, path: str, vcpus: int) -> set[int]:
    """Parse a mask of at least one guest CPU. A mask that begins with an exclusion starts from all CPUs."""
    all_cpus = f"0-{min(vcpus, MAX_CPUS) - 1}," if mask.strip().startswith("^") else ""
    included = parse(all_cpus + mask, path)
    if not included or max(included) >= vcpus:
        raise BadField(path, f"some of the flavor's {vcpus} CPUs", mask)
    return included
