"""Reads a tool's docstring, in Google, NumPy or Sphinx style."""

from typing import NamedTuple

import griffe

_OPTIONS = {griffe.Parser.google: {"returns_named_value": False, "returns_multiple_items": False}}


class Docstring(NamedTuple):
    description: str
    notes: dict[str, str]
    """What is said of each parameter, by its name."""


def read_docstring(text: str) -> Docstring:
    """Examples are left out: a model would copy their values into its calls."""
    paragraphs, returned = [], []
    notes: dict[str, str] = {}
    # Griffe tells a style by a header that has a line break before and after it.
    style, _ = griffe.infer_docstring_style(griffe.Docstring(f"Summary\n{text}\nEnd"))
    style = style or griffe.Parser.google
    options = _OPTIONS.get(style, {})
    for section in griffe.parse(griffe.Docstring(f"\n{text}"), style, warnings=False, **options):
        match section:
            case griffe.DocstringSectionText():
                paragraphs.append(section.value)
            case griffe.DocstringSectionParameters() | griffe.DocstringSectionOtherParameters():
                notes |= {each.name: each.description for each in section.value}
            case griffe.DocstringSectionAdmonition() if section.value.kind != "example":
                paragraphs.append(f"{section.title}: {section.value.contents}")
            case griffe.DocstringSectionReturns():
                for each in section.value:
                    # In Google style, any words before a colon are taken for a type.
                    if style is griffe.Parser.google and each.annotation:
                        returned.append(f"{each.annotation}:")
                    returned.append(each.description)
    if any(returned):
        paragraphs += ["Returns:", *returned]
    return Docstring(" ".join(paragraphs), notes)
