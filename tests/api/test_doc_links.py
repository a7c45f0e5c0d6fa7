"""What `mkdocs build --strict` cannot see. It checks links and headings as the site has them."""

import importlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PUBLIC_MODULES = [
    "asyncsdk",
    "asyncsdk.testing",
    "asyncsdk.tuning",
    *(f"asyncsdk.integrations.{name}" for name in ("web", "notebook", "ray", "pydantic_ai")),
]


def linked_files(page):
    return set(re.findall(r"\]\((?!\w+:)([^)#\s]+)", (ROOT / page).read_text(encoding="utf-8")))


@pytest.mark.parametrize("page", ["README.md", "CHANGELOG.md"])
def test_links_from_the_root_work_in_a_clone(page):
    assert [path for path in linked_files(page) if not (ROOT / path).exists()] == []


@pytest.mark.parametrize("index", ["README.md", "docs/reference/README.md"])
def test_an_index_lists_every_page(index):
    folder = (ROOT / index).parent
    pages = folder.glob("docs/*.md" if folder == ROOT else "*.md")
    listed = {folder / path for path in linked_files(index)}
    assert set(pages) - listed - {ROOT / index} == set()


def test_the_api_pages_have_exactly_the_public_names():
    text = "".join(page.read_text(encoding="utf-8") for page in ROOT.glob("docs/api/*.md"))
    public = [
        f"{module}.{name}"
        for module in PUBLIC_MODULES
        for name in importlib.import_module(module).__all__
    ]
    assert sorted(re.findall(r"(?m)^::: (\S+)$", text)) == sorted(public)


def test_the_files_and_names_on_the_architecture_page_exist():
    text = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    paths = re.findall(r"`(\w[\w/]*(?:/|\.py))`", text)
    assert len(paths) > 50
    assert [x for x in paths if not ((ROOT / x).exists() or (ROOT / "asyncsdk" / x).exists())] == []
    for module, names in re.findall(r"\| `([\w/]+)\.py`: (`.+?`) \|", text):
        for name in re.findall(r"`(.+?)`", names):
            code = (ROOT / "asyncsdk" / f"{module}.py").read_text(encoding="utf-8")
            assert all(re.search(rf"(def|class) {word}\b", code) for word in name.split(".")), name
