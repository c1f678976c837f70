"""A simulation as one HTML page, with no script and nothing to fetch."""

import html
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from schedsvc.cli import comparison
from schedsvc.engine.fleet import Floats
from schedsvc.engine.text import plain
from schedsvc.insight.simulation import Run

_WIDTH, _HEIGHT = 480, 280
_LEFT, _RIGHT, _TOP, _BOTTOM = 56, 20, 12, 46
_MOST_STEPS = 400
_MOST_HOSTS = 50
_NOTHING_FETCHED = "default-src 'none'; style-src 'unsafe-inline'"

_STYLE = """
:root { color-scheme: light dark; --text: #1c2430; --faint: #5d6878; --rule: #d9dee6; --page: #fff; --a:
  #0b66c3; --b: #c8520a; }
@media (prefers-color-scheme: dark) { :root { --text: #e3e8ef; --faint: #9aa6b6; --rule: #343d4a; --page:
  #14181f; --a: #6cb2ff; --b: #ffa463; } }
body { font: 15px/1.5 system-ui, sans-serif; color: var(--text); background: var(--page); max-width: 66rem;
  margin: 2rem auto; padding: 0 1.25rem; }
h1 { font-size: 1.5rem; line-height: 1.25; }
h2 { font-size: 1.05rem; margin: 0 0 .25rem; }
h1, p, td:first-child { overflow-wrap: anywhere; }
p { color: var(--faint); margin: 0 0 .5rem; }
summary { cursor: pointer; color: var(--faint); }
main { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(24rem, 100%), 1fr)); gap: 2rem
  3rem; }
section { min-width: 0; }
.wide { grid-column: 1 / -1; overflow-x: auto; }
.run { border-left: 4px solid var(--line); padding-left: .9rem; }
.run b { font-size: 1.7rem; color: var(--text); }
.a { --line: var(--a); }
.b { --line: var(--b); }
.before { --line: var(--faint); }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }
th, td { padding: .3rem .6rem; text-align: right; border-bottom: 1px solid var(--rule); }
th { white-space: nowrap; }
th:first-child, td:first-child { text-align: left; padding-left: 0; min-width: 9rem; }
svg { width: 100%; height: auto; }
svg text { fill: var(--faint); font-size: 12px; }
line { stroke: var(--rule); }
polyline { fill: none; stroke: var(--line); stroke-width: 2.5; stroke-linejoin: round; }
polyline.b { stroke-dasharray: 7 4; }
polyline.before { stroke-width: 1.5; }
.key { margin-right: 1.2rem; white-space: nowrap; }
.key::before { content: ""; display: inline-block; width: 1.5rem; margin-right: .4rem; vertical-align:
  middle; border-top: 3px solid var(--line); }
.key.b::before { border-top-style: dashed; }
.key.before::before { border-top-width: 2px; }
"""


@dataclass(frozen=True, slots=True)
class _Line:
    name: str
    points: Sequence[tuple[float, float]]


def _text(value: object) -> str:
    return html.escape(plain(value, 1000))


def _ticks(highest: float, least_step: float) -> list[float]:
    """Round figures from 0 to at least `highest`."""
    rough = max(highest / 5, least_step)
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * times for times in (1, 2, 5, 10) if power * times >= rough * 0.999)
    return [step * number for number in range(max(1, math.ceil(highest / step - 1e-9)) + 1)]


def _plot(title: str, note: str, across: str, lines: Sequence[_Line], shares: bool) -> str:
    points = [point for line in lines for point in line.points]
    if not points:
        return ""
    widest, ups = max(x for x, _ in points) or 1, _ticks(max(y for _, y in points), 0.001 if shares else 1)
    label: Callable[[float], str] = (lambda y: f"{y * 100:.4g}%") if shares else "{:,.0f}".format

    def at(x: float, y: float) -> tuple[float, float]:
        left = _LEFT + x / widest * (_WIDTH - _LEFT - _RIGHT)
        return round(left, 1), round(_HEIGHT - _BOTTOM - y / ups[-1] * (_HEIGHT - _TOP - _BOTTOM), 1)

    parts = []
    for value in ups:
        y = at(0, value)[1]
        parts.append(f'<line x1="{_LEFT}" x2="{_WIDTH - _RIGHT}" y1="{y}" y2="{y}"/>')
        parts.append(f'<text x="{_LEFT - 8}" y="{y + 4}" text-anchor="end">{label(value)}</text>')
    middle = '<text x="{}" y="{}" text-anchor="middle">{}</text>'.format
    parts += [
        middle(at(x, 0)[0], _HEIGHT - _BOTTOM + 18, f"{x:,.0f}") for x in _ticks(widest, 1) if x <= widest
    ]
    parts.append(middle(at(widest / 2, 0)[0], _HEIGHT - 6, _text(across)))
    for line in lines:
        path = " ".join("{},{}".format(*at(*point)) for point in line.points)
        parts.append(f'<polyline class="{line.name.lower()}" points="{path}"/>')
    keys = "".join(f'<span class="key {line.name.lower()}">{line.name}</span>' for line in lines)
    svg = (
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{_text(title)}">{"".join(parts)}</svg>'
    )
    return f"<section><h2>{_text(title)}</h2><p>{_text(note)}</p><p>{keys}</p>{svg}</section>"


def _staircase(fullness: Floats) -> list[tuple[float, float]]:
    shares = np.sort(fullness[~np.isnan(fullness)])[::-1].tolist()
    stride = max(1, math.ceil(len(shares) / _MOST_STEPS))
    starts = range(0, len(shares), stride)
    return [(x, shares[start]) for start in starts for x in (start, min(start + stride, len(shares)))]


def _table(title: str, rows: comparison.Rows, wide: bool = False) -> str:
    if len(rows) < 2:
        return ""
    cells = [
        [f"<{tag}>{_text(c)}</{tag}>" for c in row]
        for n, row in enumerate(rows)
        if (tag := "td" if n else "th")
    ]
    body = "".join(f"<tr>{''.join(row)}</tr>" for row in cells)
    return f'<section class="{"wide" * wide}"><h2>{_text(title)}</h2><table>{body}</table></section>'


def _card(run: Run) -> str:
    plugins = "".join(
        f"<p>{role.capitalize()}: {_text(', '.join(names) or 'none')}</p>"
        for role, names in run.plugins.items()
    )
    return (
        f'<section class="run {run.label[0].lower()}"><h2>{_text(run.label)}</h2>'
        f"<p><b>{run.placed:,}</b> placed &nbsp; <b>{run.refused:,}</b> refused</p>"
        f"<details><summary>Filters and weighers</summary>{plugins}</details></section>"
    )


def render(title: str, runs: Sequence[Run]) -> str:
    noun = runs[0].noun
    refused = [_Line(run.label[0], [(made, count) for made, count, _ in run.samples]) for run in runs]
    refused = refused if any(run.refused for run in runs) else []
    spread = [_Line(run.label[0], [(made, deviation) for made, _, deviation in run.samples]) for run in runs]
    full = [
        _Line("Before", _staircase(runs[0].before)),
        *(_Line(r.label[0], _staircase(r.after)) for r in runs),
    ]
    some = (
        f"The {_MOST_HOSTS} {noun}s that took the most"
        if len(runs[0].names) > _MOST_HOSTS
        else f"Each {noun}"
    )
    sections = [
        *map(_card, runs),
        "<section></section>" * (len(runs) % 2),
        _table("Outcome", comparison.outcomes(runs)),
        _table("Balance", comparison.balances(runs)),
        _plot("Requests refused", "The running total.", "Requests made", refused, False),
        _plot(
            f"How full each {noun} ends",
            "Flatter is more even.",
            f"{noun.capitalize()}s, fullest first",
            full,
            True,
        ),
        _plot("Imbalance", "The standard deviation of fullness.", "Requests made", spread, True),
        _table("Why requests were refused", comparison.causes(runs)),
        _table(some, comparison.hosts(runs, _MOST_HOSTS), wide=True),
    ]
    return (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{_NOTHING_FETCHED}">'
        f"<title>schedsvc simulation</title><style>{_STYLE}</style></head>\n<body><h1>{_text(title)}</h1>"
        f"<p>A schedsvc simulation. Fullness is the share in use of a {noun}'s scarcest resource, "
        "after reserves and over-subscription.</p>"
        + "".join(f"<p><b>Note:</b> {_text(each)}</p>" for each in comparison.caveats(runs))
        + "<br>\n<main>"
        + "\n".join(sections)
        + "</main></body></html>\n"
    )
