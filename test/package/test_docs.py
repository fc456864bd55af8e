"""Check the documentation against the source."""

import pkgutil
import re
import runpy
from pathlib import Path

import pytest

from uav_follow.messages import topic_names

ROOT = Path(__file__).parents[2]
DOCS_PAGES = sorted(ROOT.glob("docs/**/*.md"))
ALL_PAGES = sorted(ROOT.glob("*.md")) + DOCS_PAGES


def get_relative_path(page):
    return page.relative_to(ROOT).as_posix()


def read_first_column(relative_path):
    """Return the code span that fills the first cell of each table row."""
    cells = re.findall(r"^\| `(.+?)` \|", (ROOT / relative_path).read_text(), re.MULTILINE)
    assert cells
    return cells


def read_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.slow
def test_parameter_reference_is_up_to_date():
    expected = runpy.run_path(ROOT / "tools/write_reference.py")["format_reference"]()
    assert (ROOT / "docs/reference/parameters.md").read_text() == expected, "run `make reference`"


@pytest.mark.parametrize("page", ALL_PAGES, ids=get_relative_path)
def test_relative_links_resolve(page):
    for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text()):
        path, _, anchor = link.partition("#")
        linked_path = page.parent / path if path else page
        assert linked_path.exists(), link
        assert not anchor or anchor in read_anchors(linked_path), link


@pytest.mark.parametrize("page", ALL_PAGES, ids=get_relative_path)
def test_quoted_repository_paths_exist(page):
    pattern = r"[` ]((?:config|docker|docs|test|tools|uav_follow)/[\w./-]*(?:\.\w+|/))(?=[`\s])"
    assert [path for path in re.findall(pattern, page.read_text()) if not (ROOT / path).exists()] == []


def test_readme_links_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [path for path in map(get_relative_path, DOCS_PAGES) if f"({path})" not in readme] == []


def test_node_reference_lists_every_topic_and_service():
    page = (ROOT / "docs/reference/nodes.md").read_text()
    names = {value for constant, value in vars(topic_names).items() if constant.isupper()}
    assert {name for name in names if f"`{name}`" not in page} == set()


def test_python_api_names_are_importable():
    for name in read_first_column("docs/reference/python-api.md"):
        if name.startswith("uav_follow."):
            pkgutil.resolve_name(":".join(name.rsplit(".", 1)))


def test_troubleshooting_messages_occur_in_the_source():
    paths = [*ROOT.glob("uav_follow/**/*.py"), *ROOT.glob("uav_follow/**/*.js"), *ROOT.glob("tools/*.py")]
    source = "".join(path.read_text() for path in paths)
    assert [text for text in read_first_column("docs/guides/troubleshooting.md") if text not in source] == []
