"""The manual stays short, and what it points to exists."""

import re

import pytest

from conftest import ROOT

USER_PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES = [*USER_PAGES, ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/contributing/*.md"))]
SOURCE_FOLDERS = [
    "bench",
    "cmake",
    "deploy",
    "examples",
    "include",
    "python",
    "scripts",
    "src",
    "tests",
    "web",
]


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """Each as its file, and its anchor or an empty string."""
    for target in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def test_the_user_pages_are_under_14000_words():
    assert sum(len(page.read_text().split()) for page in USER_PAGES) < 14_000


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_resolve(page):
    broken = [
        (path, anchor)
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert not broken


def test_the_readme_leads_to_every_user_page():
    assert set(USER_PAGES[1:]) <= {path for path, _ in links(ROOT / "README.md")}


def test_pages_that_the_sources_name_exist():
    files = [*ROOT.glob("*"), *(f for folder in SOURCE_FOLDERS for f in (ROOT / folder).rglob("*"))]
    missing = [
        (file, name)
        for file in files
        if file.is_file() and file.suffix != ".pyc"
        for name in re.findall(rb"(?<![\w/])docs/[\w/-]+\.md", file.read_bytes())
        if not (ROOT / name.decode()).exists()
    ]
    assert not missing
