"""`schedsvc fleet`: what the scheduler believes now."""

import argparse
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from schedsvc.cli import common, screen
from schedsvc.cli.main import complain
from schedsvc.cli.screen import counted, heading, paragraph, say
from schedsvc.engine.contracts import Rejection
from schedsvc.engine.record import Miss
from schedsvc.insight import hints
from schedsvc.insight.inspector import Unavailable
from schedsvc.nova.reservations.kept import KeptAllocation
from schedsvc.snapshot.sandbox import HostView, Usage
from schedsvc.store.claims import Claim

_MOST_CLAIMS = 20
_CLAIM_FIELDS = ("work", "resource_id", "target", "amounts", "created_at", "finished_at")
_COLUMNS = {"CPU": ("VCPU", "PCPU"), "RAM": ("MEMORY_MB",), "Disk": ("DISK_GB",)}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Show each pool or host with its capacity, the work in flight and the age of its report, and those "
        "that take no work, with the cause. Capacity is what the scheduler may hand out: after reserves and "
        "over-subscription. It reads the database, so the daemon need not be running."
    )
    common.add_kind(parser, "both")
    common.add_cloud(parser)


def _bar(gauge: Usage, size: int) -> str:
    """Any claim shows, and only what is quite full looks it."""
    taken = size if not gauge.free else min(round(gauge.share * size), size - 1)
    claimed = (
        min(max(1, round(gauge.in_flight / gauge.capacity * size)), size)
        if gauge.in_flight and gauge.capacity
        else 0
    )
    percent = 100 if not gauge.free else min(round(gauge.share * 100), 99)
    return f"[{'#' * (taken - claimed) + '+' * claimed:.<{size}}] {percent:>3}%"


def _pool_cells(pool: HostView) -> list[str]:
    if not pool.gauges:
        return [pool.note, "-", "-", ""]
    (gauge,) = pool.gauges
    return [_bar(gauge, 10), f"{gauge.free:,.0f}", f"{gauge.capacity:,.0f}", pool.note]


def _host_cells(host: HostView) -> list[str]:
    gauges = [[g for g in host.gauges if g.resource in resources] for resources in _COLUMNS.values()]
    return [*(_bar(max(each, key=lambda g: g.share), 6) if each else "-" for each in gauges), host.note]


_LAYOUTS = {
    "pool": (["Used", "Free GB", "Of GB", "Thin"], "<>>>", _pool_cells),
    "host": ([*_COLUMNS, "VMs"], "<<<>", _host_cells),
}


def _show_members(noun: str, members: Sequence[HostView]) -> None:
    headings, align, cells = _LAYOUTS[noun]
    zones: dict[str, list[list[str]]] = {}
    for member in sorted(members, key=lambda each: (each.zone or "", each.name)):
        zone = f"Zone {member.zone or '(none)'}"
        age = screen.age(member.reported_at) if member.reported_at else "-"
        zones.setdefault(zone, [[zone, *headings, "Report"]]).append([member.name, *cells(member), age])
    screen.tables(list(zones.values()), f"<{align}>", "")


def _show_claims(claims: Sequence[Claim]) -> None:
    heading(f"{counted(len(claims), 'claim')} in flight")
    for claim in claims[:_MOST_CLAIMS]:
        amounts = ", ".join(f"{amount:,} {resource.upper()}" for resource, amount in claim.amounts.items())
        state = (
            "under way"
            if not claim.finished_at
            else "granted"
            if claim.service == "nova"
            else "done, awaiting a report"
        )
        what = f"{claim.work} {claim.resource_id}: {amounts} on {claim.target}, {state}"
        paragraph(what, f"  {screen.age(claim.created_at):>7}  ")
    if len(claims) > _MOST_CLAIMS:
        say(f"  and {len(claims) - _MOST_CLAIMS:,} newer ones, which --json lists")


def _show_kept(kept: Sequence[KeptAllocation]) -> None:
    heading(f"{counted(len(kept), 'allocation')} that may be unused")
    paragraph(
        "Nova may yet use these, so they were not removed. Run the command only once you know that the "
        "server will not be built on, or moved to, that host. Deleting the server frees its allocation too."
    )
    for each in kept[:_MOST_CLAIMS]:
        paragraph(
            f"server {each.server} on {each.host}: {each.reason}", f"  {screen.age(each.created_at):>7}  "
        )
        say(f"{'':11}{each.command}")
    if len(kept) > _MOST_CLAIMS:
        say(f"  and {len(kept) - _MOST_CLAIMS:,} newer ones, which --json lists")


def _show(
    noun: str,
    members: Sequence[HostView],
    idle: Mapping[str, Rejection],
    unusable: Sequence[HostView],
    claims: Sequence[Claim],
) -> None:
    say(f"{counted(len(members), noun)} (# used, + in flight, . free)", screen.HEADING)
    _show_members(noun, members)
    if idle:
        heading("Taking no work")
        for name, why in sorted(idle.items()):
            paragraph(f"{name} {hints.standing(why)}", "  - ", screen.WARNING)
    if unusable:
        heading(f"Their {counted(len(unusable), noun)}, as last reported")
        _show_members(noun, unusable)
    if claims:
        _show_claims(claims)


def _member_as_json(member: HostView) -> dict[str, Any]:
    return {
        "name": member.name,
        "zone": member.zone,
        "resources": [{**asdict(gauge), "free": gauge.free} for gauge in member.gauges],
        "reported_at": member.reported_at,
        "report_age": member.reported_at and round(screen.seconds_since(member.reported_at), 1),
    }


@common.reporting
def run(args: argparse.Namespace) -> int:
    cloud, document = common.open_cloud(args), {}
    for number, kind in enumerate([common.require_kind(cloud, args.kind)] if args.kind else cloud.kinds):
        sandbox, claims = cloud.sandbox(kind), cloud.claims(kind)
        try:
            sandbox.take_stock()
        except Unavailable as error:
            complain(f"showing the hosts' own figures: {error}")
        members = sandbox.members()
        idle = {**sandbox.absences(), **{member.name: member.trouble for member in members if member.trouble}}
        kept = cloud.kept_allocations()
        if not args.json:
            if number:
                say()
            _show(sandbox.noun, members, idle, sandbox.unusable_members(), claims)
            if kept:
                _show_kept(kept)
            continue
        document[kind] = {
            "hosts": list(map(_member_as_json, members)),
            "unusable": [{**Miss(name, why).as_json(), "cause": str(why)} for name, why in idle.items()],
            "unusable_hosts": list(map(_member_as_json, sandbox.unusable_members())),
            "claims": [{name: getattr(claim, name) for name in _CLAIM_FIELDS} for claim in claims],
            "kept_allocations": list(map(asdict, kept)),
        }
    if args.json:
        screen.emit(document)
    return 0
