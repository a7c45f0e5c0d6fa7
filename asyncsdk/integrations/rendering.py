"""Values as HTML. Whatever a model wrote stays text."""

import json
from html import escape
from typing import Any

from pydantic_core import to_jsonable_python

from asyncsdk.result import Result

_TEXT_STYLE = "margin:0;white-space:pre-wrap;overflow-wrap:anywhere;text-align:left"
_CELL_STYLE = "text-align:left;vertical-align:top"
_DEEPEST_TABLE = 8


def result_html(result: Result[Any]) -> str:
    usage = result.usage
    facts = [
        f"{usage.prompt_tokens} + {usage.completion_tokens} tokens",
        f"{result.total_seconds:.2f} s",
        result.backend,
        result.attempts > 1 and f"{result.attempts} attempts",
        result.closed_early and "closed early",
        result.finish_reason == "length" and "cut off at max_tokens",
    ]
    try:
        data = to_jsonable_python(result.value, by_alias=True, fallback=repr)
    except ValueError:
        data = result.text
    return panel_html(data, " · ".join(fact for fact in facts if fact), result.reasoning or "")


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
