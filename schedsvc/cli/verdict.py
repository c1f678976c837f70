"""Show a decision to a person or to a script."""

import json
from dataclasses import dataclass

from rich import box
from rich.console import Console
from rich.table import Table

from schedsvc.engine.record import Record
from schedsvc.engine.text import plain

_MOST_NAMES = 20


@dataclass(frozen=True)
class Verdict:
    noun: str
    passing: list[str]
    record: Record

    def as_json(self, path: str) -> str:
        record = self.record
        cause = None if record.chosen else record.cause()
        return json.dumps(
            {
                "case": path,
                "passing": self.passing,
                "chosen": record.chosen,
                "cause": cause,
                "record": record.as_json(),
            }
        )

    def show(self, console: Console, path: str) -> None:
        record = self.record
        console.print(plain(path), style="bold", soft_wrap=True)
        if record.chosen:
            console.print(f"Chosen: {plain(record.chosen)}", style="green", soft_wrap=True)
            more = f" and {len(self.passing) - _MOST_NAMES} more" if len(self.passing) > _MOST_NAMES else ""
            console.print(f"Passing: {', '.join(map(plain, self.passing[:_MOST_NAMES]))}{more}")
        else:
            console.print(f"NoValidHost: {record.cause()}", style="red")
        console.print(funnel_table(record, self.noun))
        if record.leaders:
            console.print(scores_table(record, self.noun))


def _table(*columns: tuple[str, bool]) -> Table:
    """Each column is a heading, and whether it holds figures."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for heading, figures in columns:
        table.add_column(heading, justify="right" if figures else "left", overflow="fold")
    return table


def funnel_table(record: Record, noun: str) -> Table:
    table = _table(("Filter", False), (f"{noun.capitalize()}s left", True), ("Removed", False))
    table.columns[0].no_wrap = True
    table.add_row("(start)", str(record.considered), "\n".join(map(str, record.absent)))
    for stage in record.stages:
        table.add_row(
            stage.name,
            str(stage.after),
            "(nothing to check)" if stage.skipped else "\n".join(map(str, stage.reasons)),
        )
    return table


def scores_table(record: Record, noun: str) -> Table:
    table = _table(
        (f"Best {noun}s", False),
        ("Total", True),
        ("Weigher", False),
        ("Raw", True),
        ("Times", True),
        ("Score", True),
    )
    for leader in record.leaders:
        head = [plain(leader.host), f"{leader.total + 0:.3f}"]
        for score in leader.scores:
            table.add_row(
                *head,
                score.weigher,
                f"{score.raw:.10g}",
                f"{score.multiplier:g}",
                f"{score.weighted + 0:.3f}",
            )
            head = ["", ""]
        if not leader.scores:
            table.add_row(*head)
    return table
