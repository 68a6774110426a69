"""The pages of the manual, and their fenced blocks."""

import re

from helpers import ROOT

PAGES = {path.relative_to(ROOT).as_posix(): path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]}


def fenced(page):
    """The language and the text of each block, in order."""
    return re.findall(r"(?ms)^ *```(\w*)\n(.*?)^ *```$", PAGES[page].read_text())


def blocks(page, language):
    return [text for kind, text in fenced(page) if kind == language]
