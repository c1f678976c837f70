"""Every link in the manual, and every mention of one of its pages, leads somewhere."""

import re

import pytest

from tests.docs.pages import PAGES, ROOT

INDEX = ROOT / "docs/README.md"


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    """Return the anchors that GitHub makes from the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def relative_links(page):
    """Yield the file and the anchor of each link. The anchor is empty if the link has none."""
    for link in re.findall(r"\]\((.+?)\)", prose(page)):
        if "://" not in link:
            path, _, anchor = link.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def resolves(target, anchor):
    return target.exists() and (not anchor or anchors(target).count(anchor) == 1)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_relative_link_and_anchor_resolves(page):
    assert [link for link in relative_links(page) if not resolves(*link)] == []


def test_the_index_lists_every_page():
    indexed = {target for target, _ in relative_links(INDEX)}
    assert {page.resolve() for page in INDEX.parent.glob("*/*.md")} - indexed == set()


def test_every_page_that_another_file_names_exists():
    files = [
        path
        for folder in ("schedsvc", "tests", "etc", "devstack")
        for path in (ROOT / folder).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    ]
    mention = re.compile(r"(?<![\w/])(docs/[\w/-]+\.(?:md|svg))(?:#([\w-]+))?")
    mentions = [
        (path, page, anchor)
        for path in files + PAGES
        for page, anchor in mention.findall(path.read_text(errors="replace"))
    ]
    assert len(mentions) > 10
    assert [(path, page) for path, page, anchor in mentions if not resolves(ROOT / page, anchor)] == []
