from datetime import datetime

import pytest

from schedsvc.config.loading import ConfigError
from schedsvc.shadow import logbook, verdicts
from schedsvc.shadow.verdicts import Comparison, Finding, Verdict

ODD = Finding(Verdict.UNKNOWN, "we rank stock's choice lower", "CapacityWeigher scores our choice 1 higher")


def keep(book, *findings, stock="a@b#c"):
    for finding in findings:
        book.add(Comparison(datetime(2030, 1, 2), "create_volume", None, "v1", {}, finding, stock, "a@b#d"))


def test_the_exit_status_says_whether_everything_is_explained(schedsvc, tmp_path):
    book = logbook.Logbook(tmp_path / "shadow.jsonl")
    keep(book, verdicts.UNSEEN)
    assert schedsvc("shadow", book.path).status == 1
    keep(book, *[verdicts.AGREED] * 3, verdicts.IN_FLIGHT)
    told = schedsvc("shadow", book.path)
    assert (told.status, told.out.splitlines()[0]) == (0, "4 requests compared: the same answer for 3 (75%)")
    keep(book, ODD, stock="a@b#\x1b[2J")
    told = schedsvc("shadow", book.path)
    assert (told.status, ODD.detail in told.text, "\x1b" in told.out) == (1, True, False)
    assert "cannot read" in schedsvc("shadow", tmp_path / "absent").err


def test_the_file_is_bounded_and_a_torn_line_costs_only_itself(schedsvc, tmp_path, monkeypatch):
    monkeypatch.setattr(logbook, "MAX_BYTES", 2000)
    book = logbook.Logbook(tmp_path / "shadow.jsonl")
    keep(book, *[verdicts.TIE] * 100)
    assert sum(file.stat().st_size for file in tmp_path.glob("shadow.jsonl*")) < 4500
    before = schedsvc("shadow", "--json", book.path).json["compared"]
    monkeypatch.setattr(logbook, "MAX_BYTES", 10**6)
    with book.path.open("ab") as file:
        file.write(b'[]\n\xff\n{"format": 1, "verd')
    keep(book, verdicts.AGREED)
    found = schedsvc("shadow", "--json", book.path).json
    assert (before > 7, found["compared"], found["unreadable"]) == (True, before + 1, 3)


def test_a_file_that_cannot_be_written_stops_start_up(tmp_path):
    with pytest.raises(ConfigError, match=r"shadow_file: cannot write .* No such file"):
        logbook.Logbook(tmp_path / "absent/shadow.jsonl")
