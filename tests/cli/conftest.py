import contextlib
import json
from dataclasses import dataclass

import pytest

from schedsvc.cli.main import main
from tests.cli.cinder_site import CinderSite


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def text(self):
        """The output as one line, so that wrapping does not matter."""
        return " ".join(self.out.split())


def _check_layout(output):
    for line in output.splitlines():
        assert line.isprintable(), line
        assert line == line.rstrip(), line
        assert len(line) <= 80 or max(map(len, line.split())) > 50, line


@pytest.fixture
def schedsvc(capsys, monkeypatch):
    """Run the command in this process. Its text output must be printable and fit 80 columns."""
    monkeypatch.setenv("COLUMNS", "80")

    def run(*argv):
        capsys.readouterr()
        try:
            status = main([str(word) for word in argv])
        except SystemExit as exited:
            status = exited.code
        result = Result(status, *capsys.readouterr())
        if "--json" not in argv and argv[0] != "snapshot":
            _check_layout(result.out)
        return result

    return run


@pytest.fixture
def site(tmp_path, schedsvc):
    with contextlib.closing(CinderSite(tmp_path, schedsvc)) as site:
        yield site


@pytest.fixture
def saved(tmp_path):
    """Write a JSON file, and return its path."""

    def save(document, name="case.json"):
        (tmp_path / name).write_text(json.dumps(document))
        return tmp_path / name

    return save
