"""Format text for a terminal or a pipe. A name is never split across lines, so that grep finds it."""

import shutil
import sys
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress

from schedsvc.engine.text import counted as counted
from schedsvc.engine.text import plain
from schedsvc.insight import views
from schedsvc.insight.views import age as age

Rows = Sequence[Sequence[str]]

GOOD, BAD, WARNING, HEADING, FAINT = "bold green", "bold red", "yellow", "bold", "dim"

_MAX_WIDTH = 110
_MAX_LINE_LENGTH = 4000


def say(text: str = "", style: str | None = None) -> None:
    """Print one line. Control characters are escaped, because the text may come from a tenant."""
    line = plain(text, _MAX_LINE_LENGTH).rstrip()
    if style and sys.stdout.isatty():
        Console(markup=False, emoji=False, highlight=False).print(line, style=style, soft_wrap=True)
    else:
        print(line)


def width() -> int:
    return max(40, min(shutil.get_terminal_size().columns, _MAX_WIDTH))


def paragraph(text: str, lead: str = "", style: str | None = None) -> None:
    """Print wrapped text after the prefix `lead`, with a hanging indent. Empty text prints nothing."""
    lines = textwrap.wrap(
        plain(text, _MAX_LINE_LENGTH),
        width(),
        initial_indent=lead,
        subsequent_indent=" " * len(lead),
        break_long_words=False,
        break_on_hyphens=False,
    )
    for line in lines:
        say(line, style)


def heading(text: str) -> None:
    say()
    paragraph(text, style=HEADING)


def table(rows: Rows, align: str) -> None:
    tables([rows], align, "  ")


def tables(parts: Sequence[Rows], align: str, indent: str) -> None:
    """Print tables with shared column widths. `align` has `<` or `>` for each column.

    A table's first row holds its headings. A first cell that is too wide gets a line of its own.
    """
    parts = [[[plain(cell) for cell in row] for row in rows] for rows in parts]
    all_rows = [row for rows in parts for row in rows]
    widths = [max((len(row[column]) for row in all_rows), default=0) for column in range(len(align))]
    room = max(width() - len(indent) - sum(widths[1:]) - 2 * len(widths[1:]), 8)
    widths[0] = max((len(row[0]) for row in all_rows if len(row[0]) <= room), default=0)
    for rows in parts:
        say()
        for number, (first, *rest) in enumerate(rows):
            style = None if number else FAINT
            if len(first) > widths[0]:
                paragraph(first, indent, style)
                first = ""
            cells = zip([first, *rest], align, widths, strict=True)
            say(indent + "  ".join(f"{cell:{side}{size}}" for cell, side, size in cells), style)


def emit(document: object) -> None:
    print(views.to_json(document))


def amounts(by_resource: Mapping[str, int]) -> str:
    return ", ".join(f"{amount:,} {resource.upper()}" for resource, amount in by_resource.items())


def percent(share: float) -> str:
    """Format a share so that a small one never looks like none."""
    return "0" if not share else "<0.01%" if share < 0.0001 else f"{share:.2%}"


@contextmanager
def progress(what: str, total: int) -> Iterator[Callable[[], None]]:
    """Yield a function that advances a progress bar on standard error, if that is a terminal."""
    if total < 2 or not sys.stderr.isatty():
        yield lambda: None
        return
    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(what, total=total)
        yield lambda: bar.advance(task)
