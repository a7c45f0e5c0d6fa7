"""Values as HTML. Whatever a model wrote stays text."""

import json
from html import escape

_TEXT_STYLE = "margin:0;white-space:pre-wrap;overflow-wrap:anywhere;text-align:left"
_CELL_STYLE = "text-align:left;vertical-align:top"
_DEEPEST_TABLE = 8


def panel_html(data: object, note: str, reasoning: str = "") -> str:
    thinking = reasoning and f"<details><summary>Reasoning</summary>{_text(reasoning)}</details>"
    footer = f'<div style="opacity:.65;font-size:.85em;margin-top:.4em">{_text(note)}</div>'
    return f"<div>{thinking}{_html(data, 0)}{footer}</div>"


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
    return f'<pre style="{_TEXT_STYLE}">{escape(text).encode(errors="replace").decode()}</pre>'
