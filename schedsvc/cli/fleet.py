"""`schedsvc fleet`: show the pools or hosts as the scheduler sees them."""

import argparse
from collections.abc import Sequence

from schedsvc.cli import common, screen
from schedsvc.cli.main import complain
from schedsvc.cli.screen import counted, heading, paragraph, say
from schedsvc.insight import hints
from schedsvc.insight.fleet import Fleet
from schedsvc.insight.inspector import KeptAllocation
from schedsvc.snapshot.sandbox import HostView, Usage
from schedsvc.store.claims import Claim

_MAX_LISTED = 20
_COLUMNS = {"CPU": ("VCPU", "PCPU"), "RAM": ("MEMORY_MB",), "Disk": ("DISK_GB",)}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Show each pool or host with its capacity, the work in flight and the age of its report, and those "
        "that are unusable, with the cause. Capacity is what the scheduler may allocate, after reserves and "
        "over-subscription. It reads the database, so the daemon need not be running."
    )
    common.add_kind(parser, "both")
    common.add_cloud(parser)


def _bar(usage: Usage, size: int) -> str:
    """Draw a usage bar. The smallest claim gets a cell, and only a full resource fills the bar."""
    taken = size if not usage.free else min(round(usage.share * size), size - 1)
    claimed = 0
    if usage.in_flight and usage.capacity:
        claimed = min(max(1, round(usage.in_flight / usage.capacity * size)), size)
    percent = 100 if not usage.free else min(round(usage.share * 100), 99)
    return f"[{'#' * (taken - claimed) + '+' * claimed:.<{size}}] {percent:>3}%"


def _pool_cells(pool: HostView) -> list[str]:
    if not pool.usages:
        return [pool.note, "-", "-", ""]
    (usage,) = pool.usages
    return [_bar(usage, 10), f"{usage.free:,.0f}", f"{usage.capacity:,.0f}", pool.note]


def _host_cells(host: HostView) -> list[str]:
    columns = [[u for u in host.usages if u.resource in resources] for resources in _COLUMNS.values()]
    return [
        *(_bar(max(usages, key=lambda u: u.share), 6) if usages else "-" for usages in columns),
        host.note,
    ]


_LAYOUTS = {
    "pool": (["Used", "Free GB", "Of GB", "Thin"], "<>>>", _pool_cells),
    "host": ([*_COLUMNS, "VMs"], "<<<>", _host_cells),
}


def _show_hosts(noun: str, hosts: Sequence[HostView]) -> None:
    headings, align, cells = _LAYOUTS[noun]
    zones: dict[str, list[list[str]]] = {}
    for host in sorted(hosts, key=lambda host: (host.zone or "", host.name)):
        zone = f"Zone {host.zone or '(none)'}"
        age = screen.age(host.reported_at) if host.reported_at else "-"
        zones.setdefault(zone, [[zone, *headings, "Report"]]).append([host.name, *cells(host), age])
    screen.tables(list(zones.values()), f"<{align}>", "")


def _show_claims(claims: Sequence[Claim]) -> None:
    heading(f"{counted(len(claims), 'claim')} in flight")
    for claim in claims[:_MAX_LISTED]:
        finished = "granted" if claim.service == "nova" else "done, awaiting a report"
        state = finished if claim.finished_at else "in progress"
        what = f"{claim.work} {claim.resource_id}: {screen.amounts(claim.amounts)} on {claim.target}, {state}"
        paragraph(what, f"  {screen.age(claim.created_at):>7}  ")
    if len(claims) > _MAX_LISTED:
        say(f"  and {len(claims) - _MAX_LISTED:,} newer ones, which --json lists")


def _show_kept(kept: Sequence[KeptAllocation]) -> None:
    heading(f"{counted(len(kept), 'allocation')} that may be unused")
    paragraph(
        "Nova may still use these, so they were not removed. Run the command only once you know that the "
        "server will not be built on, or moved to, that host. Deleting the server frees its allocation too."
    )
    for allocation in kept[:_MAX_LISTED]:
        what = f"server {allocation.server} on {allocation.host}: {allocation.reason}"
        paragraph(what, f"  {screen.age(allocation.created_at):>7}  ")
        say(f"{'':11}{allocation.command}")
    if len(kept) > _MAX_LISTED:
        say(f"  and {len(kept) - _MAX_LISTED:,} newer ones, which --json lists")


def _show(fleet: Fleet) -> None:
    say(f"{counted(len(fleet.hosts), fleet.noun)} (# used, + in flight, . free)", screen.HEADING)
    _show_hosts(fleet.noun, fleet.hosts)
    if fleet.unusable:
        heading("Unusable")
        for name, why in sorted(fleet.unusable.items()):
            paragraph(f"{name} {hints.standing(why)}", "  - ", screen.WARNING)
    if fleet.unusable_hosts:
        heading(f"Their {counted(len(fleet.unusable_hosts), fleet.noun)}, as last reported")
        _show_hosts(fleet.noun, fleet.unusable_hosts)
    if fleet.claims:
        _show_claims(fleet.claims)
    if fleet.kept:
        _show_kept(fleet.kept)


@common.reporting
def run(args: argparse.Namespace) -> int:
    inspector, views = common.open_cloud(args), {}
    for number, kind in enumerate(
        [common.require_kind(inspector, args.kind)] if args.kind else inspector.kinds
    ):
        fleet = Fleet(inspector, kind)
        if fleet.inventory_error:
            complain(f"showing the hosts' own figures: {fleet.inventory_error}")
        if args.json:
            views[kind] = fleet.view()
            continue
        if number:
            say()
        _show(fleet)
    if args.json:
        screen.emit(views)
    return 0
