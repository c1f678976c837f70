"""Work out how many threads of each host core a pinned guest cell takes."""

from collections.abc import Sequence

from schedsvc.compute.numa.cells import HostCell
from schedsvc.compute.numa.guest import GuestCell


def _take_threads(available: Sequence[int], wanted: int) -> list[int] | None:
    """Return the threads to take from each core, in order, or None if together they have too few."""
    taken = []
    for count in available:
        taken.append(min(count, wanted))
        wanted -= taken[-1]
    return None if wanted else taken


def _pin_whole_cores(cell: HostCell, guest: GuestCell, threads: int) -> list[int] | None:
    """Pin each guest CPU to a core of its own, and reserve that core's other threads."""
    if (threads > 1 and not cell.legacy_cpu_set) or not guest.dedicated_cpus:
        return None
    pinned = _take_threads([core.free == threads for core in cell.cores], guest.dedicated_cpus)
    if pinned is None:
        return None
    unused = [bool(core.free and not used) for core, used in zip(cell.cores, pinned, strict=True)]
    emulator = _take_threads(unused, guest.emulator_cpus)
    if emulator is None:
        return None
    return [core.free if a or b else 0 for core, a, b in zip(cell.cores, pinned, emulator, strict=True)]


def _pin_siblings(free: Sequence[int], guest: GuestCell) -> list[int] | None:
    """Pin as many sibling threads per core as possible, or else any threads if the policy allows it."""
    required = guest.thread_policy == "require"
    for per_core in range(max(free, default=0), int(required), -1):
        taken = _take_threads([per_core if count >= per_core else 0 for count in free], guest.dedicated_cpus)
        if taken is not None:
            return taken
    return None if required else _take_threads(free, guest.dedicated_cpus)


def pin(cell: HostCell, guest: GuestCell) -> list[int] | None:
    """Return the number of threads taken from each core, or None if the thread policy cannot be met."""
    if guest.thread_policy == "isolate":
        return _pin_whole_cores(cell, guest, max((core.threads for core in cell.cores), default=1))
    free = [core.free for core in cell.cores]
    pinned = _pin_siblings(free, guest)
    if pinned is None or not guest.emulator_cpus:
        return pinned
    spare = [count - used for count, used in zip(free, pinned, strict=True)]
    emulator = _take_threads(spare, guest.emulator_cpus)
    # A compute node reserves an emulator CPU only for a cell that has pinned CPUs.
    if emulator is None or not guest.dedicated_cpus:
        return None
    return [a + b for a, b in zip(pinned, emulator, strict=True)]
