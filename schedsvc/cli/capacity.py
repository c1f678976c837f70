"""`schedsvc capacity`: show how much room is left, and which hosts could not be lost."""

import argparse
from collections.abc import Mapping, Sequence

from schedsvc.cli import common, planning, screen
from schedsvc.planner import capacity
from schedsvc.planner.capacity import Capacity
from schedsvc.planner.cloud import Cloud, Permissions
from schedsvc.planner.failover import Loss
from schedsvc.planner.volumes import DEFAULT_SIZE

_MAX_LISTED = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Count how many more of each flavor or volume type fit in each zone, through the site's filters, and "
        "find the hosts whose servers or volumes would not all fit elsewhere if the host failed now."
    )
    parser.add_argument(
        "--flavor",
        "--type",
        "--volume-type",
        action="append",
        default=[],
        metavar="NAME",
        help="count only this flavor or volume type; may be repeated",
    )
    size_help = f"the size of the volumes to count (default: {DEFAULT_SIZE})"
    parser.add_argument("--size", type=common.whole(1, 2**31 - 1), metavar="GB", help=size_help)
    parser.add_argument(
        "--project", metavar="ID", help="count for this project, with the hosts reserved for it"
    )
    parser.add_argument(
        "--failure-domain",
        metavar="KEY",
        help="also check the loss of all hosts that share a value of this aggregate key, such as rack",
    )
    planning.add_source(parser)


def _show_losses(cloud: Cloud, losses: Sequence[Loss], noun: str) -> None:
    residents = f"{cloud.resident_noun}s"
    if not losses:
        screen.say()
        screen.paragraph(
            f"Any one {noun} could be lost: its {residents} would fit elsewhere.", style=screen.GOOD
        )
        return
    screen.heading(f"{screen.counted(len(losses), noun)} could not be lost")
    for loss in losses[:_MAX_LISTED]:
        screen.paragraph(f"{loss.name}, for the {cloud.resident_noun} {loss.example}", "  ", screen.BAD)
        screen.paragraph(loss.reason, "    ")
    if rest := losses[_MAX_LISTED:]:
        screen.paragraph(f"And {len(rest):,} more, which --json lists.", "  ")


def _show(cloud: Cloud, report: Capacity, size: int) -> None:
    resources = list(dict.fromkeys(name for zone in report.zones for name in zone.free))

    def amounts(by_resource: Mapping[str, int]) -> list[str]:
        return [f"{by_resource[name]:,}" if by_resource.get(name) else "-" for name in resources]

    what, numbers = "Flavor" if cloud.kind == "compute" else "Volume type", ">" * len(resources)
    how_many = "servers" if cloud.kind == "compute" else f"volumes of {size:,} GB"
    screen.paragraph(f"How many more {how_many} fit, and what would then be stranded", style=screen.HEADING)
    rows = [
        [room.flavor, room.zone, f"{room.fit:,}", _limit(room.runs_out or ""), *amounts(room.stranded)]
        for room in report.flavors
    ]
    screen.table([[what, "Zone", "Fit", "Runs out first", *resources], *rows], f"<<><{numbers}")
    rows = []
    for zone in report.zones:
        rows += [[zone.zone, "free", *amounts(zone.free)], ["", "stranded now", *amounts(zone.stranded)]]
    screen.table([["Zone", "", *resources], *rows], f"<<{numbers}")
    if report.unsafe_hosts is not None:
        _show_losses(cloud, report.unsafe_host_reasons, "host" if cloud.kind == "compute" else "backend")
        if report.failure_domain:
            _show_losses(cloud, report.unsafe_domains, report.failure_domain.replace("_", " "))
    common.show_caveats(report.caveats)


def _limit(name: str) -> str:
    return name.replace("_", " ") if name.islower() else name


@common.reporting
def run(args: argparse.Namespace) -> int:
    with planning.without_garbage_collection():
        cloud, templates, *_ = planning.open_cloud(args, Permissions(evacuating=True))
        asked = dict.fromkeys(planning.template_name(cloud, templates, name) for name in args.flavor)
        names = list(asked) or cloud.templates()
        with screen.progress("Counting", len(names) + len(capacity.by_service(cloud))) as tick:
            report = capacity.report(cloud, names, args.project, args.failure_domain, tick)
    if args.json:
        screen.emit(report)
    else:
        _show(cloud, report, args.size or DEFAULT_SIZE)
    return 0
