"""Render a simulation as one HTML page, which has no scripts and fetches nothing."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import jinja2
import numpy as np

from schedsvc.cli import comparison
from schedsvc.engine.fleet import Floats
from schedsvc.engine.text import plain
from schedsvc.insight.simulation import Run

_WIDTH, _HEIGHT = 480, 280
_LEFT, _RIGHT, _TOP, _BOTTOM = 56, 460, 12, 234  # The edges of the plot area.
_MAX_STEPS = 400
_MAX_HOSTS = 50
_TIME_UNITS = ((86400, "Days"), (3600, "Hours"), (60, "Minutes"), (1, "Seconds"))

_Lines = Mapping[str, Sequence[tuple[float, float]]]


@dataclass(frozen=True, slots=True)
class _Plot:
    """A plot's lines and labelled ticks, in SVG coordinates."""

    lines: _Lines
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def _ticks(highest: float, least_step: float) -> list[float]:
    """Return evenly spaced round numbers from 0 to at least `highest`."""
    rough = max(highest / 5, least_step)
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * times for times in (1, 2, 5, 10) if power * times >= rough * 0.999)
    return [step * number for number in range(max(1, math.ceil(highest / step - 1e-9)) + 1)]


def _plot(lines: _Lines, as_percent: bool) -> _Plot | None:
    points = [point for line in lines.values() for point in line]
    if not points:
        return None
    max_x = max(x for x, _ in points) or 1
    y_ticks = _ticks(max(y for _, y in points), 0.001 if as_percent else 1)

    def scale(x: float, y: float) -> tuple[float, float]:
        left = _LEFT + x / max_x * (_RIGHT - _LEFT)
        return round(left, 1), round(_BOTTOM - y / y_ticks[-1] * (_BOTTOM - _TOP), 1)

    return _Plot(
        {name: [scale(x, y) for x, y in line] for name, line in lines.items()},
        [(scale(x, 0)[0], f"{x:,.0f}") for x in _ticks(max_x, 1) if x <= max_x],
        [(scale(0, y)[1], f"{y * 100:.4g}%" if as_percent else f"{y:,.0f}") for y in y_ticks],
    )


def _staircase(utilisation: Floats) -> list[tuple[float, float]]:
    shares = np.sort(utilisation[~np.isnan(utilisation)])[::-1].tolist()
    stride = max(1, math.ceil(len(shares) / _MAX_STEPS))
    starts = range(0, len(shares), stride)
    return [(x, shares[start]) for start in starts for x in (start, min(start + stride, len(shares)))]


def _printable(value: object) -> object:
    """Escape control characters, which autoescaping lets through. A macro's output is already safe."""
    return value if hasattr(value, "__html__") else plain(value, 1000)


def _over_time(runs: Sequence[Run]) -> dict[str, object]:
    """Return the plots of a replay, and the title of their time axis."""
    timelines = {run.label[0]: run.history.timeline for run in runs if run.history}
    if not timelines:
        return {}
    first, last = (timelines["A"][index].at for index in (0, -1))
    size, unit = next((pair for pair in _TIME_UNITS if last - first >= 3 * pair[0]), _TIME_UNITS[-1])

    def plot(figure: str, as_percent: bool) -> _Plot | None:
        lines = {
            letter: [((point.at - first) / size, getattr(point, figure)) for point in points]
            for letter, points in timelines.items()
        }
        return _plot(lines, as_percent)

    return {
        "axis": f"{unit} since the first request",
        "refused": plot("refused", as_percent=False) if any(run.refused for run in runs) else None,
        "utilisation": plot("utilisation", as_percent=True),
        "stranded": plot("stranded", as_percent=True),
        "empty": plot("empty_hosts", as_percent=False),
    }


def render(title: str, runs: Sequence[Run]) -> str:
    by_letter = {run.label[0]: run for run in runs}
    refused = {letter: [(x, y) for x, y, _ in run.samples] for letter, run in by_letter.items()}
    imbalance = {letter: [(x, y) for x, _, y in run.samples] for letter, run in by_letter.items()}
    after = {letter: _staircase(run.after) for letter, run in by_letter.items()}
    loader = jinja2.PackageLoader("schedsvc.cli", "")
    environment = jinja2.Environment(loader=loader, autoescape=True, finalize=_printable, trim_blocks=True)
    layout = {"width": _WIDTH, "height": _HEIGHT, "left": _LEFT, "right": _RIGHT, "bottom": _BOTTOM}
    return environment.get_template("page.html", globals=layout).render(
        title=title,
        runs=runs,
        noun=runs[0].noun,
        tables=comparison,
        max_hosts=_MAX_HOSTS,
        over_time=_over_time(runs),
        refused=_plot(refused, as_percent=False) if any(run.refused for run in runs) else None,
        utilisation=_plot({"Before": _staircase(runs[0].before), **after}, as_percent=True),
        imbalance=_plot(imbalance, as_percent=True),
    )
