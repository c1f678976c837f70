"""The recent states of each host, which may have changed by the time that stock's answer is seen."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Generic

from schedsvc.engine.fleet import H

RETENTION = timedelta(minutes=5)


class HostHistory(Generic[H]):
    """Keeps versions of each host, with None while it is absent. One thread may write while others read."""

    def __init__(self) -> None:
        self._versions: dict[str, list[tuple[datetime, H | None]]] = {}

    def record(self, hosts: Iterable[H], now: datetime) -> None:
        """Record the current state of all hosts. An unchanged host must be the same object as before."""
        present: dict[str, H | None] = {host.name: host for host in hosts}
        for name, host in {**dict.fromkeys(self._versions), **present}.items():
            versions = self._versions.setdefault(name, [(datetime.min, None)])
            if versions[-1][1] is not host:
                versions.append((now, host))
                while len(versions) > 2 and versions[2][0] < now - RETENTION:
                    del versions[0]
            elif host is None and versions[-1][0] < now - RETENTION:
                del self._versions[name]

    def at(self, moment: datetime) -> dict[str, H]:
        hosts = {name: self.between(name, moment, moment)[0][1] for name in list(self._versions)}
        return {name: host for name, host in hosts.items() if host is not None}

    def changed(self, since: datetime, until: datetime) -> list[str]:
        return [name for name in list(self._versions) if len(self.between(name, since, until)) > 1]

    def between(self, name: str, since: datetime, until: datetime) -> list[tuple[datetime, H | None]]:
        """Return the version current at `since` and the later ones, each with when it was first seen."""
        versions = list(self._versions.get(name) or [(datetime.min, None)])
        first = len(versions) - 1
        while first and versions[first][0] > since:
            first -= 1
        return [versions[first], *(later for later in versions[first + 1 :] if later[0] <= until)]
