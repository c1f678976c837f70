import gzip
import math

import pytest

from schedsvc.replay import history_file
from schedsvc.snapshot import history
from schedsvc.snapshot.cases import CaseError
from schedsvc.snapshot.history import Ask, Membership, Row
from tests.replay.clouds import uniform

CLEAN = "start,end,vcpus,memory_mb\n10,2500,2,4096\n1200,,1,512\n"
ROWS = [Row(10, 2500, Ask(vcpus=2, memory_mb=4096)), Row(1200, math.inf, Ask(vcpus=1, memory_mb=512))]
JANUARY_31 = 1769817600


def read(content, kind="compute"):
    return history_file.read(content if isinstance(content, bytes) else content.encode(), kind)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Servers, from the start,,,\n,,,\n" + CLEAN + ",,,\n\n",
        '"Start", "End", "vCPUs", "Memory (MB)"\n 10 , 2500, 2, 4096\n1200, NULL, 1, 512\n',
        "start,end,vcpus,memory_mb,,\n10,2500,2.0,4096.00,,\n1200,never,1,512\n",
        'start,end,vcpus,memory_mb\n10,"2,500",2,"4,096"\n"1,200",,1,512\n',
        "start;end;vcpus;memory_mb\n10;2.500;2;4.096\n1.200;;1;512\n",
        "start;end;vcpus;memory_mb\n10,0;2 500;2,00;4\u00a0096\n1200;;1;512\n",
        "memory_mb,note,vcpus,start,end\n4096,caf\xe9,2,10,2500\n512,,1,1200\n".encode("cp1252"),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_rows(content):
    assert read(content).rows == ROWS


@pytest.mark.parametrize(
    "start",
    [
        "2026-01-31 13:05:00",
        "2026-01-31T14:05:00+01:00",
        "2026-01-31T13:05:00Z",
        "2026/01/31 13:05",
        "31/01/2026 13:05",
        "1/31/26 1:05 PM",
        "31.01.2026 13:05:00",
        "31-Jan-2026 13:05",
        "January 31, 2026 13:05 UTC",
    ],
)
def test_dates(start):
    (row,) = read(f'start,end,size\n"{start}",,1\n', "volume").rows
    assert row.start == JANUARY_31 + 13 * 3600 + 300


@pytest.mark.parametrize(("start", "end"), [("01/02/2026", "13/02/2026"), ("02/01/2026", "02/13/2026")])
def test_one_date_settles_the_order_of_day_and_month_for_all(start, end):
    assert read(f"start,end,size\n{start},{end},1\n", "volume").rows[0].start == JANUARY_31 + 86400


@pytest.mark.parametrize(
    ("rows", "problem"),
    [
        ("", "has a header, but no rows"),
        ("01/02/2026;;1;1", "line 2: `start` is '01/02/2026', which may have the day or the month first"),
        ("13/02/2026;02/14/2026;1;1", "both day/month and month/day"),
        ("1.500;;1;1", "may mean 1.5 or 1500"),
        ("1,7E+09;;1;1", "has been rounded by a spreadsheet"),
        ("12:30;;1;1", "is neither seconds nor a date"),
        ("2026-01-31 12:00 CEST;;1;1", "is neither seconds nor a date"),
        ("2026-01-31;50;1;1", "`end` is '50', which is a number, but the first `start` is a date"),
        ("5;4;1;1", "`end` is '4', which is before `start`"),
        ("5;;1;1\n\n4;;1;1", "line 4: starts before line 2; sort the rows by `start`"),
        ("5;;1,5;1", "`vcpus` is '1,5', which is not a whole number"),
        ("5;;-1;1", "is not a whole number"),
        ("5;;1;4 GB", "`memory_mb` is '4 GB', which is not a number"),
        (";;1;1", "`start` is empty"),
        ("5;;1;4;096", "line 2: has 5 cells, and the header has 4"),
        ('5;;1;"4', "not valid CSV"),
    ],
)
def test_a_bad_or_ambiguous_row_is_named(rows, problem):
    with pytest.raises(CaseError) as raised:
        read(f"start;end;vcpus;memory_mb\n{rows}\n")
    assert problem in str(raised.value)


@pytest.mark.parametrize(
    ("header", "problem"),
    [
        ("", "is empty"),
        ("begin,end,flavor", "has no header with the column `start`"),
        ("start,end,size", "a compute one, so the header must have `vcpus` and `memory_mb`, or `flavor`"),
        ("start,end,flavor,Flavor", "has the column `flavor` twice"),
        ("start,End time,flavor", "no column `end`; if 'end_time' is that, rename it"),
    ],
)
def test_a_bad_header_is_named(header, problem):
    with pytest.raises(CaseError) as raised:
        read(header)
    assert problem in str(raised.value)


def test_what_is_ignored_or_missing_is_noted():
    assert read("start,flavor,batch\n1,a,2\n").notes == [
        "These columns were ignored: batch.",
        "The history has no column `end`, so nothing was deleted.",
    ]


def test_a_spreadsheets_numbers_of_days_are_noted():
    assert "look like a spreadsheet's numbers of days" in read("start,end,flavor\n46035.42,,a\n").notes[0]


def test_too_many_rows_are_refused(monkeypatch):
    monkeypatch.setattr(history_file, "MAX_ROWS", 1)
    with pytest.raises(CaseError, match="has more than 1 rows"):
        read(CLEAN)


def test_what_is_written_reads_back_and_stays_text_in_a_spreadsheet():
    ask = Ask("=cmd()", 1, 512, 1, 0, 0, True, project_id="'quoted", extra_specs='{"a":"b, c"}')
    row = Row(JANUARY_31, math.inf, ask, Membership("@g", "anti-affinity", 2), "id1", outcome="placed")
    text = history.write("compute", [row])
    assert ",'=cmd()," in text
    assert ",'@g," in text
    assert read(text).rows == [row]


def test_an_anonymous_history_keeps_only_the_relations():
    first, second = (f"{n}" * 8 + "-0000-4000-8000-000000000000" for n in "ab")
    hints = history.as_cell({"different_host": [first], "build_near_host_ip": ["192.0.2.7"]})
    rows = [
        Row(1, 2, Ask("m1", project_id="p-secret"), Membership("g-secret", "affinity"), first, "db", "cmp1"),
        Row(1, 2, Ask("m1", project_id="p-secret", hints=hints), None, second, "web", "cmp2"),
    ]
    one, two = history.anonymous(rows)
    assert (one.ask.project_id, one.membership.server_group, two.id) == ("project-1", "group-1", "")
    assert two.ask.hints == history.as_cell({"different_host": [one.id]})
    text = history.write("compute", [one, two])
    assert [word for word in ("secret", "aaaa", "bbbb", "db", "web", "cmp", "192.0") if word in text] == []


def test_a_compressed_history_reads(schedsvc, saved, tmp_path):
    (path := tmp_path / "h.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    assert schedsvc("simulate", saved(uniform(1)), path, "--json").json["runs"][0]["placed"] == 2
    path.write_bytes(gzip.compress(CLEAN.encode())[:-12])
    assert (
        "h.csv.gz: cannot be read: Compressed file ended" in schedsvc("simulate", saved(uniform(1)), path).err
    )
