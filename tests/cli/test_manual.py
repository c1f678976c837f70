"""The manual's examples are what the commands print."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, *languages):
    return re.findall(rf"```(?:{'|'.join(languages)})\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def test_the_page_on_cases(schedsvc, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in zip(
        ("fleet.json", "workload.json", "stack.conf"), blocks("cases.md", "json", "ini"), strict=True
    ):
        Path(name).write_text(text)
    decided, simulated = blocks("cases.md", "console")
    for command, _, shown in (decided.partition("\n"), simulated.partition("\n")):
        assert schedsvc(*command.split()[2:]).out == shown


def test_every_cause_in_the_table_is_one_that_the_source_gives():
    source = "".join(path.read_text() for path in (DOCS.parent / "schedsvc").rglob("*.py"))
    table = (DOCS / "troubleshooting.md").read_text().partition("## Causes")[2]
    codes = [
        code
        for cell in re.findall(r"^\| (`.*?) \|", table, re.MULTILINE)
        for code in re.findall(r"\w+", cell)
    ]
    assert len(codes) > 20
    assert [code for code in codes if not re.search(rf"\b{code}\b", source)] == []
