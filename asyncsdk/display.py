"""Draws a value as HTML, for notebooks. All that a model wrote is escaped."""

import json
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from itertools import pairwise

_TEXT_STYLE = "margin:0;white-space:pre-wrap;overflow-wrap:anywhere;text-align:left"
_CELL_STYLE = "text-align:left;vertical-align:top"
_DEEPEST_TABLE = 8
_DOUBTFUL = 0.5
_SURE_STYLE = "background:#b7e4c7;color:#000"
_DOUBTFUL_STYLE = "background:#ffd6a5;color:#000;text-decoration:underline dotted"


def panel_html(data: object, note: str, reasoning: str = "") -> str:
    thinking = reasoning and f"<details><summary>Reasoning</summary>{_text(reasoning)}</details>"
    footer = f'<div style="opacity:.65;font-size:.85em;margin-top:.4em">{_text(note)}</div>'
    return f"<div>{thinking}{_html(data, 0)}{footer}</div>"


def evidence_html(source: str, fields: Mapping[str, tuple[float, tuple[int, int] | None]]) -> str:
    """Draw the source with its quotes highlighted, and then each field's probability."""
    covering: dict[int, list[str]] = {}
    spans = {name: span for name, (_, span) in fields.items() if span}
    edges = sorted({0, len(source), *(edge for span in spans.values() for edge in span)})
    places = {edge: place for place, edge in enumerate(edges)}
    for name, (start, end) in spans.items():
        for edge in edges[places[start] : places[end]]:
            covering.setdefault(edge, []).append(name)

    def stretch(start: int, end: int) -> str:
        if not (names := covering.get(start)):
            return _escaped(source[start:end])
        title = ", ".join(f"{name or 'value'}: {fields[name][0]:.2f}" for name in names)
        is_doubtful = any(fields[name][0] < _DOUBTFUL for name in names)
        style = _DOUBTFUL_STYLE if is_doubtful else _SURE_STYLE
        text = _escaped(source[start:end])
        return f'<mark style="{style}" title="{_escaped(title)}">{text}</mark>'

    highlighted = "".join(stretch(start, end) for start, end in pairwise(edges))
    rows = [
        (name or "value", f"{probability:.2f}", "doubtful" if probability < _DOUBTFUL else "")
        for name, (probability, _) in fields.items()
    ]
    table = table_html(("Field", "Probability", ""), rows)
    return f'<div><pre style="{_TEXT_STYLE};margin:.6em 0">{highlighted}</pre>{table}</div>'


def table_html(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def row_html(tag: str, cells: Sequence[str]) -> str:
        drawn = (f'<{tag} style="{_CELL_STYLE}">{_text(cell)}</{tag}>' for cell in cells)
        return f"<tr>{''.join(drawn)}</tr>"

    body = "".join(row_html("td", row) for row in rows)
    return f'<table style="margin:.6em 0">{row_html("th", header)}{body}</table>'


def _html(data: object, depth: int) -> str:
    if isinstance(data, str):
        return _text(data)
    if not isinstance(data, dict | list) or not data or depth == _DEEPEST_TABLE:
        return _text(json.dumps(data, ensure_ascii=False))
    rows = "".join(
        f'<tr><th style="{_CELL_STYLE}">{_text(str(label))}</th>'
        f'<td style="{_CELL_STYLE}">{_html(value, depth + 1)}</td></tr>'
        for label, value in (data.items() if isinstance(data, dict) else enumerate(data))
    )
    return f'<table style="margin:0">{rows}</table>'


def _text(text: str) -> str:
    """Inside `pre`, a notebook does not take dollar signs for mathematics."""
    return f'<pre style="{_TEXT_STYLE}">{_escaped(text)}</pre>'


def _escaped(text: str) -> str:
    return escape(text).encode(errors="replace").decode()
