"""The manual's links lead somewhere, and it names every command."""

import re
from collections import Counter
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt
from typer.main import get_command

from provision.cli import app

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
COMMANDS = {name: one for name, one in get_command(app).commands.items() if not one.hidden}


def parse(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def links(page):
    for block in parse(page):
        for token in block.children or ():
            if target := token.attrGet("href") or token.attrGet("src"):
                yield target


def anchors(page):
    """As GitHub makes them from headings."""
    tokens, seen = parse(page), Counter()
    for index, token in enumerate(tokens):
        if token.type == "heading_open":
            title = "".join(part.content for part in tokens[index + 1].children)
            anchor = re.sub(r"[^-\w ]", "", title.lower()).replace(" ", "-")
            yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
            seen[anchor] += 1


def is_dead(link, page):
    parts = urlsplit(link)
    if parts.scheme or parts.netloc:
        return False
    target = page.parent / unquote(parts.path) if parts.path else page
    if not target.exists():
        return True
    is_section = parts.fragment and target.suffix == ".md"
    return is_section and unquote(parts.fragment) not in anchors(target)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_relative_link_and_anchor_resolves(page):
    assert [link for link in links(page) if is_dead(link, page)] == []


def test_the_table_of_commands_has_every_command_and_no_other():
    rows = re.findall(r"(?m)^\| `provision ([a-z][-a-z]*)", (ROOT / "docs/commands.md").read_text())
    assert sorted(rows) == sorted(COMMANDS)


def test_the_page_of_commands_names_every_option():
    named = set(re.findall(r"--[-a-z]+", (ROOT / "docs/commands.md").read_text()))
    params = [param for one in COMMANDS.values() for param in one.params]
    words = {word for param in params if not getattr(param, "hidden", False) for word in param.opts}
    assert {word for word in words if word.startswith("--")} - named == set()
