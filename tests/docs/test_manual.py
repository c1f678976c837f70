"""What the manual names exists, and its reference tables are complete."""

import dataclasses
import re
from importlib.metadata import entry_points

import pytest

from schedsvc import plugin
from schedsvc.compute.request import Flavor
from tests.docs.pages import PAGES, ROOT, read


def test_every_test_that_the_guarantees_name_exists():
    named = re.findall(r"`([\w/]+\.py)::(\w+)`", read("docs/reference/guarantees.md"))
    assert len(named) > 20
    assert [(path, name) for path, name in named if f"def {name}(" not in read(f"tests/{path}")] == []


def test_every_source_path_that_the_manual_names_exists():
    text = "".join(page.read_text() for page in PAGES)
    paths = re.findall(r"[` ]((?:schedsvc|tests|etc)/[\w/.*-]*[\w/])", text)
    assert len(paths) > 10
    assert [path for path in paths if not any(ROOT.glob(path))] == []


def test_every_cause_in_the_table_is_one_that_the_source_gives():
    source = "".join(path.read_text() for path in (ROOT / "schedsvc").rglob("*.py"))
    table = read("docs/operate/troubleshooting.md").partition("## Causes")[2]
    codes = [
        code
        for cell in re.findall(r"^\| (`.*?) \|", table, re.MULTILINE)
        for code in re.findall(r"\w+", cell)
    ]
    assert len(codes) > 20
    assert [code for code in codes if not re.search(rf"\b{code}\b", source)] == []


def test_every_built_in_plugin_is_in_the_reference():
    text = "".join(page.read_text() for page in (ROOT / "docs/reference").glob("*.md"))
    names = [
        entry.name
        for kind in ("compute.filters", "compute.weighers", "volume.filters", "volume.weighers")
        for entry in entry_points(group=f"schedsvc.{kind}")
    ]
    assert len(names) > 30
    assert [name for name in names if name not in text] == []


@pytest.mark.parametrize(
    "kind", [plugin.Host, plugin.Pool, plugin.ComputeRequest, plugin.VolumeRequest, Flavor]
)
def test_the_plugin_guide_has_every_field(kind):
    internal = {"hardware", "own_ratios", "offer", "terms"}
    section = read("docs/extend/plugins.md").partition("## What a plugin sees")[2]
    documented = set(re.findall(r"\w+", " ".join(re.findall(r"`(.+?)`", section))))
    assert {field.name for field in dataclasses.fields(kind)} - internal - documented == set()
