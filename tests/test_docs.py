"""The manual's links, paths and version."""

import re
import tomllib
from pathlib import Path

import pytest

from tiltyard.modeling.tool_prompt import PLAIN_TOOLS

ROOT = Path(__file__).parents[1]
DOCS = sorted((ROOT / "docs").glob("*.md"))
PAGES = [*DOCS, *(ROOT / name for name in ("README.md", "CONTRIBUTING.md", "CHANGELOG.md"))]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def links(page):
    """Each as the file and the heading that it points at."""
    found = (each.partition("#") for each in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)))
    return [((page.parent / path).resolve() if path else page, anchor) for path, _, anchor in found]


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    broken = [(to, anchor) for to, anchor in links(page) if not to.exists() or (anchor and anchor not in anchors(to))]
    assert broken == []


def test_the_index_lists_every_page():
    index = ROOT / "docs" / "README.md"
    assert set(DOCS) - {to for to, _ in links(index)} == {index}


def test_the_tutorial_shows_its_variants_file_as_it_is():
    assert (ROOT / "examples" / "variants.yaml").read_text() in (ROOT / "docs" / "tutorial.md").read_text()


def test_the_files_that_contributors_are_sent_to_exist():
    named = re.findall(r"`([\w./]+/\w+\.py)`", prose(ROOT / "CONTRIBUTING.md"))
    assert named
    assert [name for name in named if not any((top / name).exists() for top in (ROOT, ROOT / "include/tiltyard"))] == []


def test_the_version_is_the_same_everywhere():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    texts = [path.read_text() for path in (*DOCS, *(ROOT / "include" / "kubernetes").glob("*.yaml"))]
    stated = re.findall(r'(?:Tag: "?|tiltyard-(?:[\w$]+:)?)(\d+\.\d+\.\d+)', "\n".join(texts))
    assert set(stated) == {version}
    assert f"## {version}\n" in (ROOT / "CHANGELOG.md").read_text()


def test_the_plain_prompt_for_tools_is_shown_as_it_is():
    assert PLAIN_TOOLS.format(tools="{tools}") in (ROOT / "docs" / "tools.md").read_text()
