"""Links between the Markdown files resolve, and the command line's page names what there is."""

import dataclasses
import re
from pathlib import Path

import pytest

from koordlet.agent.gates import IMPLEMENTED
from koordlet.cli.options import Options

ROOT = Path(__file__).parents[2]
FOLDERS = ("benchmarks", "config", "deploy", "docs", "tests")
PAGES = sorted([*ROOT.glob("*.md"), *(page for folder in FOLDERS for page in (ROOT / folder).rglob("*.md"))])


def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text())


def links(page):
    """Each relative link's file and anchor."""
    for target in re.findall(r"\]\(([^)\s]+)\)", prose(page)):
        if "://" not in target:
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"(?m)^#+ (.+)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_resolve(page):
    broken = [
        f"{path}#{anchor}"
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]

    assert broken == []


def test_the_readme_leads_to_every_page():
    assert set((ROOT / "docs").rglob("*.md")) - {path for path, _ in links(ROOT / "README.md")} == set()


def test_every_flag_and_implemented_gate_is_documented():
    flags = [f"--{field.name.replace('_', '-')}" for field in dataclasses.fields(Options)]
    text = (ROOT / "docs/cli.md").read_text()

    assert [name for name in (*flags, *IMPLEMENTED) if f"`{name}`" not in text] == []
