"""Build a simulation's tables for the terminal and the HTML page. The first row holds the headings."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import astuple

from schedsvc.cli import screen
from schedsvc.insight.history_result import HistoryResult
from schedsvc.insight.simulation import Balance, Run

Rows = list[list[str]]

_MAX_CAUSES = 20


def _letters(runs: Sequence[Run]) -> list[str]:
    return [run.label[0] for run in runs]


def _percent(share: float) -> str:
    return "-" if math.isnan(share) else f"{share:.1%}"


def _histories(runs: Sequence[Run]) -> list[HistoryResult]:
    return [run.history for run in runs if run.history]


def _refused_amounts(runs: Sequence[Run]) -> Rows:
    results = _histories(runs)
    shares = [screen.percent(result.refused_share) for result in results]
    return [[f"Share of {results[0].unit} refused", *shares]] if results else []


def over_time(runs: Sequence[Run]) -> Rows:
    results, noun = _histories(runs), runs[0].noun
    return [
        ["Over the history", *_letters(runs)],
        ["Peak utilisation", *(_percent(result.peak_utilisation) for result in results)],
        [f"Stranded {results[0].unit}, mean", *(_percent(result.mean_stranded) for result in results)],
        [f"Empty {noun}s, mean", *(f"{result.mean_empty_hosts:,.1f}" for result in results)],
        [f"Most builds at once on a {noun}", *(f"{result.most_builds_at_once:,}" for result in results)],
    ]


def flavors(runs: Sequence[Run]) -> Rows:
    """Tabulate the flavors or volume types of which a history had most refused."""
    results = _histories(runs)
    refused = [Counter({each.flavor: each.refused for each in result.flavors}) for result in results]
    requested = {each.flavor: each.requested for result in results for each in result.flavors}
    rows = [
        [name, f"{requested[name]:,}", *(f"{counts[name]:,}" for counts in refused)]
        for name, _ in sum(refused, Counter[str]()).most_common(_MAX_CAUSES)
    ]
    heading = "Refused, by flavor" if runs[0].noun == "host" else "Refused, by type"
    return [[heading, "Requested", *_letters(runs)], *rows]


def outcomes(runs: Sequence[Run]) -> Rows:
    displaced = [
        ["Displaced, placed again", *(f"{run.displaced.placed:,}" for run in runs)],
        ["Displaced, refused", *(f"{run.displaced.refused:,}" for run in runs)],
    ]
    return [
        ["Requests", *_letters(runs)],
        *(displaced if any(run.displaced.placed or run.displaced.refused for run in runs) else ()),
        ["Placed", *(f"{run.placed:,}" for run in runs)],
        ["Refused", *(f"{run.refused:,}" for run in runs)],
        *_refused_amounts(runs),
        ["First refusal at", *(f"{run.first_refusal:,}" if run.first_refusal else "-" for run in runs)],
        [f"{runs[0].noun.capitalize()}s used", *(f"{len(run.by_host):,}" for run in runs)],
    ]


def balances(runs: Sequence[Run]) -> Rows:
    noun = runs[0].noun
    columns = [Balance.of(runs[0].before), *(Balance.of(run.after) for run in runs)]
    labels = [f"Emptiest {noun}", "Mean", f"Fullest {noun}", "Standard deviation"]
    figures = [astuple(balance) if balance else [math.nan] * len(labels) for balance in columns]
    rows = [[label, *map(_percent, shares)] for label, *shares in zip(labels, *figures, strict=True)]
    return [["Utilisation", "Before", *_letters(runs)], *(rows if any(columns) else ())]


def causes(runs: Sequence[Run]) -> Rows:
    frequent = sum((run.causes for run in runs), Counter[str]()).most_common(_MAX_CAUSES)
    rows = [[cause, *(f"{run.causes[cause]:,}" for run in runs)] for cause, _ in frequent]
    return [["Refused by", *_letters(runs)], *rows]


def caveats(runs: Sequence[Run]) -> list[str]:
    return list(dict.fromkeys(caveat for run in runs for caveat in run.caveats))


def hosts(runs: Sequence[Run], limit: int) -> Rows:
    """Tabulate the hosts with the most placements. A run lacks a host that its options exclude."""
    busiest = sorted(runs[0].names, key=lambda name: -max(run.by_host[name] for run in runs))[:limit]
    before = dict(zip(runs[0].names, runs[0].before.tolist(), strict=True))
    afters = [dict(zip(run.names, run.after.tolist(), strict=True)) for run in runs]
    rows = [[runs[0].noun.capitalize(), "Before"], *([name, _percent(before[name])] for name in busiest)]
    for run, letter, after in zip(runs, _letters(runs), afters, strict=True):
        rows[0] += [f"{letter}: placed", f"{letter}: full"]
        for row in rows[1:]:
            row += [f"{run.by_host[row[0]]:,}", _percent(after.get(row[0], math.nan))]
    return rows
