"""A live display for streams, and a table for the outcomes of a batch."""

import time
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Mapping
from dataclasses import asdict, is_dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeVar

import anyio
from pydantic import BaseModel

from asyncsdk import ConfigError, Result, Stream
from asyncsdk._html import panel_html

if TYPE_CHECKING:
    import pandas

    from asyncsdk import Outcome

__all__ = ["show", "to_dataframe"]

T = TypeVar("T")

_REDRAW_SECONDS = 0.1
_OWN_COLUMNS = ("error", "prompt_tokens", "completion_tokens")


async def show(stream: Stream[T]) -> Result[T]:
    """Draw a stream in the cell's output as it is written, and return its result."""
    if not isinstance(stream, Stream):
        raise ConfigError(f"show() takes `client.stream(...)`, not {stream!r:.60}.")
    panel = _Panel()
    try:
        async with stream:
            async for data, reasoning in _progress(stream):
                panel.data, panel.reasoning = data, reasoning
                if time.monotonic() - panel.drawn_at > _REDRAW_SECONDS:
                    panel.draw("writing…")
            result = await stream.result()
    except (anyio.get_cancelled_exc_class(), KeyboardInterrupt):
        panel.draw("interrupted")
        raise
    except Exception as error:
        panel.draw(f"failed: {type(error).__name__}")
        raise
    panel.handle.update({"text/html": result._repr_html_(), "text/plain": result.text}, raw=True)
    return result


def to_dataframe(outcomes: Iterable["Outcome[Any, Any]"]) -> "pandas.DataFrame":
    """One row for each outcome, by its index: the input, the value, the error and token counts.

    A row or value with fields gets a column for each. Where a name is taken, `row.` or `value.`
    goes before it.
    """
    if isinstance(outcomes, AsyncIterable):
        raise ConfigError("Collect the outcomes first: `[it async for it in client.map(...)]`.")
    outcomes = list(outcomes)
    rows = [_fields(outcome.row, "row") for outcome in outcomes]
    values = [_fields(it.result.value, "value") if it.result else {} for it in outcomes]
    usages = [outcome.result.usage if outcome.result else None for outcome in outcomes]

    columns: dict[object, Any] = {}
    for prefix, records in (("row", rows), ("value", values)):
        for name in dict.fromkeys(name for record in records for name in record):
            label = name
            while label in columns or label in _OWN_COLUMNS:
                label = f"{prefix}.{label}"
            columns[label] = [record.get(name) for record in records]
    columns["error"] = [it.error and f"{type(it.error).__name__}: {it.error}" for it in outcomes]
    columns["prompt_tokens"] = [usage and usage.prompt_tokens for usage in usages]
    columns["completion_tokens"] = [usage and usage.completion_tokens for usage in usages]

    library = _require("pandas")
    for label, cells in columns.items():
        # Beside a failed row, integers would otherwise turn into floats and lose digits.
        if {type(cell) for cell in cells} == {int, type(None)}:
            fits = all(abs(cell or 0) < 2**63 for cell in cells)
            columns[label] = library.array(cells, dtype="Int64" if fits else object)
    frame: pandas.DataFrame = library.DataFrame(columns, index=[it.index for it in outcomes])
    return frame


class _Panel:
    def __init__(self) -> None:
        self.data: object = ""
        self.reasoning = ""
        self.drawn_at = 0.0
        display = _require("IPython.display")
        self.handle = display.DisplayHandle()
        self.handle.display(self._bundle("waiting…"), raw=True)

    def draw(self, note: str) -> None:
        self.handle.update(self._bundle(note), raw=True)
        self.drawn_at = time.monotonic()

    def _bundle(self, note: str) -> dict[str, str]:
        html = panel_html(self.data, note, self.reasoning)
        return {"text/html": html, "text/plain": f"{self.data!a} ({note})"}


async def _progress(stream: Stream[Any]) -> AsyncIterator[tuple[object, str]]:
    try:
        async for partial in stream.partials():
            yield partial.data, ""
    except ConfigError:  # It is not JSON. Had the request itself failed, this would raise again.
        text = reasoning = ""
        async for delta in stream:
            text, reasoning = text + delta.text, reasoning + delta.reasoning
            yield text, reasoning


def _fields(value: Any, otherwise: str) -> Mapping[Any, object]:
    if isinstance(value, BaseModel):
        value = value.model_dump()
    elif is_dataclass(value) and not isinstance(value, type):
        value = asdict(value)
    elif hasattr(value, "_asdict"):
        value = value._asdict()
    return value if isinstance(value, Mapping) else {otherwise: value}


def _require(module: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {module}, from the `notebook` extra: `pip install '.[notebook]'` in a "
            "checkout."
        ) from error
