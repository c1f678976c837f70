from datetime import datetime
from functools import partial

import pytest

from schedsvc.config.loading import ConfigError
from schedsvc.shadow import comparison_file, verdicts
from schedsvc.shadow.verdicts import Assessment, Comparison, Verdict
from schedsvc.store.database import utcnow
from tests.cli.samples import volume_case
from tests.lab.basics import write_ini
from tests.lab.cinder.messages import pool
from tests.lab.cinder.rows import Rows
from tests.snapshot.deciding import decide_case

UNEXPLAINED = Assessment(
    Verdict.UNKNOWN, "we rank stock's choice lower", "CapacityWeigher scores our choice 1 higher"
)


def add_comparisons(comparisons, *assessments, stock="a@b#c"):
    for assessment in assessments:
        comparisons.add(
            Comparison(datetime(2030, 1, 2), "create_volume", None, "v1", {}, assessment, stock, "a@b#d")
        )


def test_the_exit_status_says_whether_everything_is_explained(schedsvc, tmp_path):
    comparisons = comparison_file.ComparisonFile(tmp_path / "shadow.jsonl")
    add_comparisons(comparisons, verdicts.ANSWER_NOT_SEEN)
    assert schedsvc("shadow", comparisons.path).status == 1
    add_comparisons(comparisons, *[verdicts.AGREED] * 3, verdicts.IN_FLIGHT)
    result = schedsvc("shadow", comparisons.path)
    assert (result.status, result.out.splitlines()[0]) == (
        0,
        "4 requests compared: the same answer for 3 (75%)",
    )
    add_comparisons(comparisons, UNEXPLAINED, stock="a@b#\x1b[2J")
    result = schedsvc("shadow", comparisons.path)
    assert (result.status, UNEXPLAINED.detail in result.text, "\x1b" in result.out) == (1, True, False)
    assert "cannot read" in schedsvc("shadow", tmp_path / "absent").err


def test_the_file_is_bounded_and_a_damaged_line_does_not_affect_the_others(schedsvc, tmp_path, monkeypatch):
    monkeypatch.setattr(comparison_file, "MAX_BYTES", 2000)
    comparisons = comparison_file.ComparisonFile(tmp_path / "shadow.jsonl")
    add_comparisons(comparisons, *[verdicts.TIE] * 100)
    assert sum(file.stat().st_size for file in tmp_path.glob("shadow.jsonl*")) < 4500
    before = schedsvc("shadow", "--json", comparisons.path).json["compared"]
    monkeypatch.setattr(comparison_file, "MAX_BYTES", 10**6)
    with comparisons.path.open("ab") as file:
        file.write(b'[]\n\xff\n{"format": 1, "verd')
    add_comparisons(comparisons, verdicts.AGREED)
    report = schedsvc("shadow", "--json", comparisons.path).json
    assert (before > 7, report["compared"], report["unreadable"]) == (True, before + 1, 3)


def test_a_file_that_cannot_be_written_stops_start_up(tmp_path):
    with pytest.raises(ConfigError, match=r"shadow_file: cannot write .* No such file"):
        comparison_file.ComparisonFile(tmp_path / "absent/shadow.jsonl")


def test_ties_count_as_agreement_and_the_report_ends_with_whether_to_switch(schedsvc, tmp_path):
    comparisons = comparison_file.ComparisonFile(tmp_path / "shadow.jsonl")

    def report(*assessments):
        add_comparisons(comparisons, *assessments)
        ending = " ".join(schedsvc("shadow", comparisons.path).out.split("\n\n")[-1].split())
        return ending.partition(":")[0], schedsvc("shadow", "--json", comparisons.path).json["safe_to_switch"]

    assert report() == ("Not yet known whether it is safe to switch", False)
    assert report(verdicts.TIE, *[verdicts.ANSWER_NOT_SEEN] * 3) == (
        "Not yet known whether it is safe to switch",
        False,
    )
    assert report(verdicts.TIE, verdicts.AGREED) == ("Safe to switch, based on 3 requests", True)
    assert "the same answer for 3 (100%), ties included" in schedsvc("shadow", comparisons.path).text
    assert report(UNEXPLAINED) == ("Not safe to switch yet", False)


def test_explain_reads_the_shadows_file_while_there_are_no_tables(schedsvc, tmp_path):
    Rows(url := f"sqlite:///{tmp_path}/cloud.db").create_tables().engine.dispose()
    options = {"DEFAULT": {"state_path": tmp_path}, "database": {"connection": url}}
    explain = partial(schedsvc, "explain", "--config-file", write_ini(tmp_path / "cinder.conf", options))
    assert "no shadow has written" in explain().err
    comparisons = comparison_file.ComparisonFile(tmp_path / "schedsvc-shadow.jsonl")
    refused = decide_case(volume_case(pool("a", 5, tier="ssd"), pool("b", tier="hdd"), specs={"tier": "ssd"}))
    add = partial(Comparison, utcnow(), "create_volume", "req-1")
    comparisons.add(add("both", refused.entry.request, verdicts.AGREED, record=refused.record))
    comparisons.add(add("stock-alone", {}, verdicts.INVALID_HOST, ours="a@b#c"))
    comparisons.add(add("placed", {}, verdicts.IN_FLIGHT, "a@b#c", "a@b#d"))
    comparisons.add(add("older", {}, verdicts.AGREED))
    assert "by the stock scheduler, as recorded by a shadow Request: req-1" in explain("both").text
    assert f"NoValidHost: {refused.entry.cause}" in explain("both").text
    assert "only stock refused it; schedsvc would have chosen a@b#c" in explain("stock").text
    assert "Chosen: a@b#c Hint: schedsvc would have chosen a@b#d" in explain("placed").text
    assert "the shadow recorded no cause" in explain("older").text
    assert "1 placed, 3 refused" in explain().text
    assert "cannot read" in explain("--shadow-file", tmp_path / "absent").err
