"""The file that records how far a plan has got, so that another run can carry on."""

import fcntl
import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Literal, Self

import msgspec

from schedsvc.planner.plan import Plan

Event = Literal["started", "moved", "serviced", "enabled"]


class ProgressError(Exception):
    pass


class Progress:
    """Each line is a JSON list of the plan's digest, an event, a wave's number and an id."""

    def __init__(self, path: Path, plan: Plan) -> None:
        # A plan that is made again under the same name is another plan, even if its moves are the same.
        self.digest = hashlib.sha256(msgspec.json.encode((plan.waves, plan.made_at))).hexdigest()[:12]
        self._path, self._lines = path, set[str]()
        try:
            self._file = path.open("a+", encoding="utf-8", errors="replace")
        except OSError as error:
            raise ProgressError(
                f"cannot write {path}: {error.strerror}; name another file with --progress"
            ) from None
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._file.close()
            raise ProgressError(f"another `schedsvc apply` is running with {path}") from None
        self._file.seek(0)
        self._lines.update(self._file.read().splitlines())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):
            self._file.close()

    def _line(self, event: Event, wave: int, resident: str) -> str:
        return json.dumps([self.digest, event, wave, resident])

    def has(self, event: Event, wave: int, resident: str = "") -> bool:
        return self._line(event, wave, resident) in self._lines

    def record(self, event: Event, wave: int, resident: str = "") -> None:
        self._lines.add(line := self._line(event, wave, resident))
        try:
            # The line break comes first, so that a line cut short by a crash cannot spoil the next one.
            print(f"\n{line}", end="", file=self._file, flush=True)
            os.fsync(self._file.fileno())
        except OSError as error:
            raise ProgressError(f"cannot write {self._path}: {error.strerror}") from None
