"""Check whether one guest cell fits one host cell, and subtract it from the host cell."""

from typing import NamedTuple

from schedsvc.compute.numa.cells import Core, HostCell, Pages
from schedsvc.compute.numa.guest import ANY_PAGES, LARGE_PAGES, SMALL_PAGES, GuestCell
from schedsvc.compute.numa.pinning import pin
from schedsvc.engine.contracts import Rejection

_PAGE_SIZE_NAMES = {SMALL_PAGES: "small", LARGE_PAGES: "large", ANY_PAGES: "any"}


class Ratios(NamedTuple):
    cpu: float
    ram: float


def _allowed_pages(cell: HostCell, page_kb: int) -> tuple[Pages, ...]:
    if page_kb == ANY_PAGES:
        return cell.pages
    if page_kb == SMALL_PAGES:
        return cell.pages[:1]
    if page_kb == LARGE_PAGES:
        return cell.pages[1:]
    return tuple(pages for pages in cell.pages if pages.size_kb == page_kb)


def _fits_in_pages(size_kb: int, count: int, memory_mb: int) -> bool:
    needed, remainder = divmod(memory_mb * 1024, size_kb)
    return not remainder and needed <= count


def page_size(cell: HostCell, guest: GuestCell) -> int | None:
    """Return the largest allowed page size with enough free pages, or None if none fits or is requested."""
    if guest.page_kb is not None:
        for pages in reversed(_allowed_pages(cell, guest.page_kb)):
            if _fits_in_pages(pages.size_kb, pages.free, guest.memory_mb):
                return pages.size_kb
    return None


def _check_memory(cell: HostCell, guest: GuestCell) -> Rejection | None:
    if guest.page_kb is not None:
        if page_size(cell, guest):
            return None
        size = _PAGE_SIZE_NAMES.get(guest.page_kb, f"{guest.page_kb} KiB")
        free = max((p.free * p.size_kb // 1024 for p in _allowed_pages(cell, guest.page_kb)), default=0)
        code = "not_enough_pages" if free < guest.memory_mb else "memory_is_not_whole_pages"
        return Rejection(code, f"MB of {size} pages in one cell", guest.memory_mb, free)
    # An unpinned guest may overcommit memory, so here it only has to fit the cell's total size.
    if cell.pages:
        size_kb, total, free = cell.pages[0]
        count = free if guest.is_pinned else total
        if _fits_in_pages(size_kb, count, guest.memory_mb):
            return None
        available_mb = count * size_kb // 1024
    else:
        available_mb = cell.memory_mb - (cell.memory_used_mb if guest.is_pinned else 0)
        if guest.memory_mb <= available_mb:
            return None
    return Rejection("not_enough_cell_memory", "MB", guest.memory_mb, available_mb)


def _check_dedicated_cpus(cell: HostCell, guest: GuestCell) -> Rejection | None:
    wanted = guest.dedicated_cpus + guest.emulator_cpus
    if wanted > cell.dedicated_free:
        return Rejection("not_enough_dedicated_cpus", "in one cell", wanted, cell.dedicated_free)
    if pin(cell, guest) is None:
        return Rejection("cpus_cannot_be_pinned", f"thread policy {guest.thread_policy or 'prefer'}")
    return None


def _check_shared(cell: HostCell, guest: GuestCell, ratios: Ratios | None) -> Rejection | None:
    if guest.shared_cpus > cell.shared_cpus:
        return Rejection("not_enough_shared_cpus", "in one cell", guest.shared_cpus, cell.shared_cpus)
    if ratios is None:
        return None
    if cell.shared_used + guest.shared_cpus > (limit := cell.shared_cpus * ratios.cpu):
        return Rejection("cell_cpus_oversubscribed", "vCPUs", guest.shared_cpus, limit - cell.shared_used)
    if cell.memory_used_mb + guest.memory_mb > (limit := cell.memory_mb * ratios.ram):
        return Rejection("cell_memory_oversubscribed", "MB", guest.memory_mb, limit - cell.memory_used_mb)
    return None


def check_cell(cell: HostCell, guest: GuestCell, ratios: Ratios | None) -> Rejection | None:
    """Return why the guest cell does not fit, or None. Without `ratios`, overcommit is unlimited."""
    return (
        _check_memory(cell, guest)
        or (_check_dedicated_cpus(cell, guest) if guest.is_pinned else None)
        or (_check_shared(cell, guest, ratios) if guest.is_floating else None)
    )


def consume_cell(cell: HostCell, guest: GuestCell) -> HostCell:
    """Return the host cell with the usage of the guest cell added. The guest cell must fit."""
    size_kb = page_size(cell, guest) or (cell.pages[0].size_kb if cell.pages else None)
    taken = (pin(cell, guest) if guest.is_pinned else None) or [0] * len(cell.cores)
    return cell._replace(
        memory_used_mb=cell.memory_used_mb + guest.memory_mb,
        shared_used=cell.shared_used + guest.shared_cpus,
        dedicated_free=cell.dedicated_free - sum(taken),
        cores=tuple(Core(c.threads, c.free - count) for c, count in zip(cell.cores, taken, strict=True)),
        pages=tuple(
            p._replace(free=p.free - guest.memory_mb * 1024 // p.size_kb) if p.size_kb == size_kb else p
            for p in cell.pages
        ),
    )
