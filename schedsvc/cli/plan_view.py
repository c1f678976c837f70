"""Print a plan: its moves, the hosts before and after, and what cannot move."""

from collections.abc import Sequence

from schedsvc.cli import common, screen
from schedsvc.planner.plan import HostChange, Plan, Stuck

_BAR_WIDTH = 12
_MAX_ROWS = 200


def _bar(share: float) -> str:
    filled = max(0, min(round(share * _BAR_WIDTH), _BAR_WIDTH))
    return f"{'#' * filled}{'.' * (_BAR_WIDTH - filled)} {share:4.0%}"


def _table(heading: Sequence[str], rows: Sequence[Sequence[str]], align: str) -> None:
    screen.table([heading, *rows[:_MAX_ROWS]], align)
    if rest := rows[_MAX_ROWS:]:
        screen.say(f"  And {len(rest):,} more, which the plan's JSON lists.")


def _show_hosts(hosts: Sequence[HostChange], host_noun: str, resident_noun: str) -> None:
    screen.heading("Utilisation, before and after")
    rows = [
        [
            h.name,
            _bar(h.utilisation_before),
            _bar(h.utilisation_after),
            f"{h.residents_before:,} -> {h.residents_after:,}",
        ]
        for h in sorted(hosts, key=lambda host: host.utilisation_after - host.utilisation_before)
    ]
    _table([host_noun.title(), "Before", "After", f"{resident_noun.title()}s"], rows, "<<<>")


def _show_stuck(stuck: Sequence[Stuck]) -> None:
    screen.heading("Stuck")
    for each in stuck[:_MAX_ROWS]:
        screen.paragraph(f"{each.id} on {each.host}" if each.host else each.id, "  ", screen.BAD)
        screen.paragraph(f"{each.reason or each.code} {each.fix}", "    ")
    if rest := stuck[_MAX_ROWS:]:
        screen.say(f"  And {len(rest):,} more, which the plan's JSON lists.")


def show(plan: Plan) -> None:
    host_noun, resident_noun = ("pool", "volume") if plan.service == "volume" else ("host", "server")
    size = f"{screen.counted(len(plan.moves), 'move')} in {screen.counted(len(plan.waves), 'wave')}"
    screen.paragraph(f"The plan has {size}. {plan.summary}", style=screen.BAD if plan.stuck else screen.GOOD)
    for number, wave in enumerate(plan.waves, 1):
        screen.heading(f"Wave {number}" + f" empties {', '.join(wave.emptied)}" * bool(wave.emptied))
        rows = [
            [move.id, move.request, move.source, move.destination, "cold" * (move.method == "cold")]
            for move in wave.moves
        ]
        if rows:
            _table(
                [
                    resident_noun.title(),
                    "Request" if plan.service == "volume" else "Flavor",
                    "From",
                    "To",
                    "",
                ],
                rows,
                "<<<<<",
            )
    if plan.hosts:
        _show_hosts(plan.hosts, host_noun, resident_noun)
    if plan.stuck:
        _show_stuck(plan.stuck)
    common.show_caveats(plan.caveats)
