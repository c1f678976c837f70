"""How many threads of each core a pinned guest cell takes."""

from collections.abc import Sequence

from schedsvc.compute.numa.cells import Cell
from schedsvc.compute.numa.guest import Shape


def _deal(offers: Sequence[int], wanted: int) -> list[int] | None:
    """Take what each core offers, in order, until there is enough."""
    taken = []
    for offer in offers:
        taken.append(min(offer, wanted))
        wanted -= taken[-1]
    return None if wanted else taken


def _whole_cores(cell: Cell, shape: Shape, width: int) -> list[int] | None:
    """One core to each CPU, its other threads left idle."""
    if (width > 1 and not cell.one_cpu_set) or not shape.dedicated_cpus:
        return None
    guest = _deal([core.free == width for core in cell.cores], shape.dedicated_cpus)
    if guest is None:
        return None
    untouched = [bool(core.free and not used) for core, used in zip(cell.cores, guest, strict=True)]
    emulator = _deal(untouched, shape.emulator_cpus)
    if emulator is None:
        return None
    return [core.free if a or b else 0 for core, a, b in zip(cell.cores, guest, emulator, strict=True)]


def _siblings(free: Sequence[int], shape: Shape) -> list[int] | None:
    """As many threads to a core as enough cores can give; failing that, any threads, unless forbidden."""
    required = shape.thread_policy == "require"
    for share in range(max(free, default=0), int(required), -1):
        taken = _deal([share if each >= share else 0 for each in free], shape.dedicated_cpus)
        if taken is not None:
            return taken
    return None if required else _deal(free, shape.dedicated_cpus)


def pin(cell: Cell, shape: Shape) -> list[int] | None:
    """One count for each of the cell's cores, or None if the thread policy cannot be kept."""
    if shape.thread_policy == "isolate":
        return _whole_cores(cell, shape, max((core.threads for core in cell.cores), default=1))
    free = [core.free for core in cell.cores]
    guest = _siblings(free, shape)
    if guest is None or not shape.emulator_cpus:
        return guest
    emulator = _deal([each - used for each, used in zip(free, guest, strict=True)], shape.emulator_cpus)
    # A compute node reserves an emulator CPU only beside pinned ones.
    if emulator is None or not shape.dedicated_cpus:
        return None
    return [a + b for a, b in zip(guest, emulator, strict=True)]
