"""One guest cell on one host cell: whether it has room, and what is left afterwards."""

from typing import NamedTuple

from schedsvc.compute.numa.cells import Cell, Core, Pages
from schedsvc.compute.numa.guest import ANY_PAGES, LARGE_PAGES, SMALL_PAGES, Shape
from schedsvc.compute.numa.pinning import pin
from schedsvc.engine.contracts import Rejection

_PAGE_WORDS = {SMALL_PAGES: "small", LARGE_PAGES: "large", ANY_PAGES: "any"}


class Ratios(NamedTuple):
    cpu: float
    ram: float


def _allowed_pages(cell: Cell, page_kb: int) -> tuple[Pages, ...]:
    if page_kb == ANY_PAGES:
        return cell.pages
    if page_kb == SMALL_PAGES:
        return cell.pages[:1]
    if page_kb == LARGE_PAGES:
        return cell.pages[1:]
    return tuple(pages for pages in cell.pages if pages.size_kb == page_kb)


def _holds(size_kb: int, count: int, memory_mb: int) -> bool:
    needed, remainder = divmod(memory_mb * 1024, size_kb)
    return not remainder and needed <= count


def page_size(cell: Cell, shape: Shape) -> int | None:
    """The largest size that the guest allows and the cell has enough of. None also if it names no size."""
    if shape.page_kb is not None:
        for pages in reversed(_allowed_pages(cell, shape.page_kb)):
            if _holds(pages.size_kb, pages.free, shape.memory_mb):
                return pages.size_kb
    return None


def _lacks_memory(cell: Cell, shape: Shape) -> Rejection | None:
    if shape.page_kb is not None:
        if page_size(cell, shape):
            return None
        kind = _PAGE_WORDS.get(shape.page_kb, f"{shape.page_kb} KiB")
        free = max((p.free * p.size_kb // 1024 for p in _allowed_pages(cell, shape.page_kb)), default=0)
        code = "not_enough_pages" if free < shape.memory_mb else "memory_is_not_whole_pages"
        return Rejection(code, f"MB of {kind} pages in one cell", shape.memory_mb, free)
    # A guest that floats may share memory with others, so it is held only to the cell's size.
    if cell.pages:
        size_kb, total, free = cell.pages[0]
        count = free if shape.pins else total
        if _holds(size_kb, count, shape.memory_mb):
            return None
        room = count * size_kb // 1024
    else:
        room = cell.memory_mb - (cell.memory_used_mb if shape.pins else 0)
        if shape.memory_mb <= room:
            return None
    return Rejection("not_enough_cell_memory", "MB", shape.memory_mb, room)


def _lacks_dedicated_cpus(cell: Cell, shape: Shape) -> Rejection | None:
    wanted = shape.dedicated_cpus + shape.emulator_cpus
    if wanted > cell.dedicated_free:
        return Rejection("not_enough_dedicated_cpus", "in one cell", wanted, cell.dedicated_free)
    if pin(cell, shape) is None:
        return Rejection("cpus_cannot_be_pinned", f"thread policy {shape.thread_policy or 'prefer'}")
    return None


def _lacks_shares(cell: Cell, shape: Shape, ratios: Ratios | None) -> Rejection | None:
    if shape.shared_cpus > cell.shared_cpus:
        return Rejection("not_enough_shared_cpus", "in one cell", shape.shared_cpus, cell.shared_cpus)
    if ratios is None:
        return None
    if cell.shared_used + shape.shared_cpus > (limit := cell.shared_cpus * ratios.cpu):
        return Rejection("cell_cpus_oversubscribed", "vCPUs", shape.shared_cpus, limit - cell.shared_used)
    if cell.memory_used_mb + shape.memory_mb > (limit := cell.memory_mb * ratios.ram):
        return Rejection("cell_memory_oversubscribed", "MB", shape.memory_mb, limit - cell.memory_used_mb)
    return None


def lack(cell: Cell, shape: Shape, ratios: Ratios | None) -> Rejection | None:
    """None if the guest cell fits. Without ratios, shared CPUs and memory never run out."""
    return (
        _lacks_memory(cell, shape)
        or (_lacks_dedicated_cpus(cell, shape) if shape.pins else None)
        or (_lacks_shares(cell, shape, ratios) if shape.floats else None)
    )


def occupied(cell: Cell, shape: Shape) -> Cell:
    """The cell once a guest cell that fits has moved in."""
    size_kb = page_size(cell, shape) or (cell.pages[0].size_kb if cell.pages else None)
    taken = (pin(cell, shape) if shape.pins else None) or [0] * len(cell.cores)
    return cell._replace(
        memory_used_mb=cell.memory_used_mb + shape.memory_mb,
        shared_used=cell.shared_used + shape.shared_cpus,
        dedicated_free=cell.dedicated_free - sum(taken),
        cores=tuple(Core(c.threads, c.free - count) for c, count in zip(cell.cores, taken, strict=True)),
        pages=tuple(
            p._replace(free=p.free - shape.memory_mb * 1024 // p.size_kb) if p.size_kb == size_kb else p
            for p in cell.pages
        ),
    )
