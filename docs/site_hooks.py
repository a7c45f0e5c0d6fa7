"""Fits the repository's files and docstrings to the site that `mkdocs.yml` describes."""

import re
from contextlib import suppress
from pathlib import Path

import griffe
from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]


def on_files(files, config):
    """Add the parts of the manual that are outside `docs/`."""
    for path in [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("notebooks/*.ipynb")]:
        name = path.relative_to(ROOT).as_posix()
        files.append(File.generated(config, name, abs_src_path=str(path)))


def on_page_markdown(markdown, **_):
    """Links are written for the repository. On the site, `docs/` and the root are one folder."""
    markdown = markdown.replace("](docs/", "](")
    return re.sub(r"\]\(\.\./((?:\.\./)*(?:README|CHANGELOG|notebooks/))", r"](\1", markdown)


def on_post_page(html, **_):
    """Drop the tooltips that name the private module in which a type is defined."""
    return re.sub(r' title="[^"]*asyncsdk\.[^"]*"', "", html)


class ReadableApi(griffe.Extension):
    def on_object(self, *, obj, **_):
        """A docstring's `Example:` holds code, which Griffe would take for prose."""
        for section in obj.docstring.parsed if obj.docstring else ():
            if section.title == "Example":
                section.value.contents = f"```python\n{section.value.contents}\n```"

    def on_function(self, *, func, loader, **_):
        """Show a default's value, and not the name of the constant that holds it."""
        for parameter in func.parameters:
            if isinstance(parameter.default, griffe.ExprName) and parameter.default.name.isupper():
                with suppress(KeyError):  # The constant is another package's.
                    constant = loader.modules_collection[parameter.default.canonical_path]
                    parameter.default = constant.value
