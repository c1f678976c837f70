"""A simulation's figures as tables, for the terminal and for the page. The first row holds the headings."""

import math
from collections import Counter
from collections.abc import Sequence

from schedsvc.insight.simulation import Balance, Run

Rows = list[list[str]]

_MOST_CAUSES = 20


def _letters(runs: Sequence[Run]) -> list[str]:
    return [run.label[0] for run in runs]


def percent(share: float) -> str:
    return "-" if math.isnan(share) else f"{share:.1%}"


def outcomes(runs: Sequence[Run]) -> Rows:
    return [
        ["Requests", *_letters(runs)],
        ["Placed", *(f"{run.placed:,}" for run in runs)],
        ["Refused", *(f"{run.refused:,}" for run in runs)],
        ["First refusal at", *(f"{run.first_refusal:,}" if run.first_refusal else "-" for run in runs)],
        [f"{runs[0].noun.capitalize()}s that took some", *(f"{len(run.by_host):,}" for run in runs)],
    ]


def balances(runs: Sequence[Run]) -> Rows:
    noun, columns = (
        runs[0].noun,
        [Balance.of(each) for each in (runs[0].before, *(run.after for run in runs))],
    )
    labels = {
        "least": f"Emptiest {noun}",
        "mean": "Mean",
        "most": f"Fullest {noun}",
        "deviation": "Standard deviation",
    }
    rows = [
        [label, *(percent(getattr(c, name, math.nan)) for c in columns)] for name, label in labels.items()
    ]
    return [["Fullness", "Before", *_letters(runs)], *(rows if any(columns) else ())]


def causes(runs: Sequence[Run]) -> Rows:
    commonest = sum((run.causes for run in runs), Counter[str]()).most_common(_MOST_CAUSES)
    rows = [[cause, *(f"{run.causes[cause]:,}" for run in runs)] for cause, _ in commonest]
    return [["Refused by", *_letters(runs)], *rows]


def caveats(runs: Sequence[Run]) -> list[str]:
    return list(dict.fromkeys(each for run in runs for each in run.caveats))


def hosts(runs: Sequence[Run], most: int) -> Rows:
    """The ones that took the most. A host can be missing from a run whose options set it aside."""
    busiest = sorted(runs[0].names, key=lambda name: -max(run.by_host[name] for run in runs))[:most]
    before = dict(zip(runs[0].names, runs[0].before.tolist(), strict=True))
    afters = [dict(zip(run.names, run.after.tolist(), strict=True)) for run in runs]
    rows = [[runs[0].noun.capitalize(), "Before"], *([name, percent(before[name])] for name in busiest)]
    for run, letter, after in zip(runs, _letters(runs), afters, strict=True):
        rows[0] += [f"{letter}: placed", f"{letter}: full"]
        for row in rows[1:]:
            row += [f"{run.by_host[row[0]]:,}", percent(after.get(row[0], math.nan))]
    return rows
