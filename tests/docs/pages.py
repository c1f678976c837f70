"""Reads the pages of the manual."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = sorted(ROOT.glob("*.md")) + sorted((ROOT / "docs").rglob("*.md"))


def read(path):
    return (ROOT / path).read_text()


def code_blocks(path, *languages):
    """Return the contents of the page's fenced blocks in those languages, in order."""
    return re.findall(rf"```(?:{'|'.join(languages)})\n(.*?)```", read(path), re.DOTALL)
