"""Reads a tool's docstring, in Google, NumPy or Sphinx style.

Parsers for documentation drop what is not laid out as they expect, and that may be a warning that
the model must see. Here all text is kept, unless it is known to be of no use.
"""

import re
import textwrap
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

_PARAMETERS = re.compile(r"(?i)(keyword |other )?(arg(ument)?s|param(eter)?s|attributes)")
_RETURNS = re.compile(r"(?i)returns?")
# A model would copy an example's values into its calls, and it is never shown an exception.
_LEFT_OUT = re.compile(r"(?i)examples?( usage)?|raises?( \S+)?|r?type( \S+)?")

_DOCTEST = re.compile(r"(?m)^ *>>>.*(\n.*\S.*)*")
_NUMPY_TITLE = re.compile(r"(?m)^(\w[\w ]*)\n-{3,} *$")
_GOOGLE_TITLE = re.compile(r"(\w[\w ]*)::?(?!\S)(.*)", re.DOTALL)
_SPHINX_FIELD = re.compile(r"[:@](\w[^:\n]*):(.*)", re.DOTALL)
_SPHINX_PARAMETER = re.compile(r"(?:param|parameter|arg|argument|key|keyword) (?:.* )?(\w+)")
_ENTRY = re.compile(r"(?:[-*] )?[`*]*(\w+)[`*]*(?: ?\(.*?\))? *(?::|--? |$)(.*)", re.DOTALL)


class _Section(NamedTuple):
    title: str
    body: str
    is_numpy: bool = False


@dataclass
class Docstring:
    paragraphs: list[str] = field(default_factory=list)
    notes: dict[str, str] = field(default_factory=dict)
    """What is said of each parameter, by its name."""


def read_docstring(text: str, parameters: Collection[str]) -> Docstring:
    docstring, returned = Docstring(), []
    for section in _sections(_DOCTEST.sub("", text)):
        title, body, is_numpy = section
        if _PARAMETERS.fullmatch(title):
            _read_entries(section, parameters, docstring)
        elif _RETURNS.fullmatch(title):
            # In NumPy style, a line with text indented under it is a type.
            returned.append(re.sub(r"(?m)^\S.*\n(?= )", "", body) if is_numpy else body)
        elif not _LEFT_OUT.fullmatch(title):
            docstring.paragraphs.append(f"{title}: {body}" if title else body)
    if returned:  # Pydantic AI puts it last too.
        docstring.paragraphs += ["Returns:", *returned]
    return docstring


def _sections(text: str) -> Iterator[_Section]:
    opening, *numpy = _NUMPY_TITLE.split(text)
    blocks = _blocks(opening)
    while blocks:
        block = blocks.pop(0)
        if sphinx := _SPHINX_FIELD.match(block):
            if parameter := _SPHINX_PARAMETER.fullmatch(sphinx[1]):
                yield _Section("Args", f"{parameter[1]}: {sphinx[2]}")
            else:
                yield _Section(sphinx[1], sphinx[2])
        elif google := _GOOGLE_TITLE.match(block):
            body = google[2]
            is_flush = not body.strip()  # Then its lines run up to the next blank one.
            while is_flush and blocks and not body.endswith("\n\n"):
                body += blocks.pop(0)
            yield _Section(google[1], body)
        else:
            yield _Section("", block)
    for title, body in zip(numpy[::2], numpy[1::2], strict=True):
        yield _Section(title, body, is_numpy=True)


def _blocks(text: str) -> list[str]:
    """Split before each line that is not indented."""
    return [block for block in re.split(r"(?m)^(?=\S)", text) if block.strip()]


def _read_entries(section: _Section, parameters: Collection[str], docstring: Docstring) -> None:
    name = None
    for block in _blocks(textwrap.dedent(section.body).lstrip()):
        head, _, rest = block.partition("\n")
        entry = _ENTRY.match(head)
        # An entry that names no open parameter is of a bound one, unless it starts a sentence.
        if entry and (entry[1] in parameters or not entry[1][0].isupper()):
            name = entry[1]
            docstring.notes[name] = (
                rest if section.is_numpy and rest.strip() else f"{entry[2]} {rest}"
            )
        elif name and not section.is_numpy:
            docstring.notes[name] += f" {block}"
        else:
            docstring.paragraphs.append(block)
