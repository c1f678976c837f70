import csv

import pytest

from tests.cli.conftest import saved, schedsvc  # noqa: F401


@pytest.fixture
def replay(schedsvc, saved, tmp_path):  # noqa: F811
    """Replay a history that is given as text. The result has the host of each row in `hosts`."""

    def run(snapshot, history, *argv):
        path, placements = tmp_path / "history.csv", tmp_path / "placements.csv"
        path.write_bytes(history if isinstance(history, bytes) else history.encode())
        result = schedsvc("simulate", saved(snapshot), path, "--placements", placements, *argv)
        if not result.status:
            rows = list(csv.DictReader(placements.read_text().splitlines()))
            assert [int(row["row"]) for row in rows] == list(range(len(rows)))
            result.hosts = [row["host"] for row in rows]
        return result

    return run
