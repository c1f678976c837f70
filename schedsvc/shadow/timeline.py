"""What each host has looked like lately, because stock's answer comes after the fleet has moved on."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Generic

from schedsvc.engine.fleet import H

KEPT_FOR = timedelta(minutes=5)


class Timeline(Generic[H]):
    """A version is None while the host is out of the fleet. One thread may note while others read."""

    def __init__(self) -> None:
        self._versions: dict[str, list[tuple[datetime, H | None]]] = {}

    def note(self, hosts: Iterable[H], now: datetime) -> None:
        """All of the fleet. A host that has not changed must be the same object."""
        present: dict[str, H | None] = {host.name: host for host in hosts}
        for name, host in {**dict.fromkeys(self._versions), **present}.items():
            versions = self._versions.setdefault(name, [(datetime.min, None)])
            if versions[-1][1] is not host:
                versions.append((now, host))
                while len(versions) > 2 and versions[2][0] < now - KEPT_FOR:
                    del versions[0]
            elif host is None and versions[-1][0] < now - KEPT_FOR:
                del self._versions[name]

    def at(self, moment: datetime) -> dict[str, H]:
        found = {name: self.between(name, moment, moment)[0][1] for name in list(self._versions)}
        return {name: host for name, host in found.items() if host is not None}

    def changed(self, since: datetime, until: datetime) -> list[str]:
        return [name for name in list(self._versions) if len(self.between(name, since, until)) > 1]

    def between(self, name: str, since: datetime, until: datetime) -> list[tuple[datetime, H | None]]:
        """The version in force at `since` and those that followed, each with when it was first seen."""
        versions = list(self._versions.get(name) or [(datetime.min, None)])
        first = len(versions) - 1
        while first and versions[first][0] > since:
            first -= 1
        return [versions[first], *(each for each in versions[first + 1 :] if each[0] <= until)]
