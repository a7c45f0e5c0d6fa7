"""A live display for streams, and a table for the outcomes of a batch."""

import time
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Mapping
from dataclasses import asdict, is_dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeVar

import anyio
from pydantic import BaseModel

from asyncsdk import ConfigError, Result, Stream
from asyncsdk.display import panel_html

if TYPE_CHECKING:
    import pandas

    from asyncsdk import Outcome

__all__ = ["show", "to_dataframe"]

T = TypeVar("T")

_REDRAW_SECONDS = 0.1
_RESERVED_COLUMNS = ("error", "prompt_tokens", "completion_tokens", "cut_off")


async def show(stream: Stream[T]) -> Result[T]:
    """Draw a stream in the cell's output as it is written, and return its result.

    A JSON value is drawn as a table that fills in. Any HTML that the model writes is escaped.

    Args:
        stream: What `client.stream(...)` returned. Interrupting the cell aborts its request.

    Raises:
        ConfigError: `stream` is not a `Stream`.
        ImportError: IPython, from the `notebook` extra, is not installed.
        AsyncSDKError, TimeoutError: As for `Client.generate`.

    Example:
        result = await show(client.stream(text, schema=Invoice))
    """
    if not isinstance(stream, Stream):
        raise ConfigError(f"show() takes `client.stream(...)`, not {stream!r:.60}.")
    panel = _Panel()
    try:
        async with stream:
            async for data, reasoning in _snapshots(stream):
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
    """Make a pandas table of outcomes, indexed by each row's position in the input.

    A row or value that has fields gets a column for each. Any other goes in the column `row` or
    `value`. Then come `error`, `prompt_tokens`, `completion_tokens` and `cut_off`, which is true if
    the answer reached `max_tokens` or was closed early. A field whose name is already taken gets
    the prefix `row.` or `value.`.

    Args:
        outcomes: Those of `map` or `chain`, already collected.

    Raises:
        ConfigError: `outcomes` is still an async iterator.
        ImportError: pandas, from the `notebook` extra, is not installed.

    Example:
        frame = to_dataframe([outcome async for outcome in client.map(rows, prompt)])
    """
    if isinstance(outcomes, AsyncIterable):
        raise ConfigError(
            "Collect the outcomes first: `[outcome async for outcome in client.map(...)]`."
        )
    outcomes = list(outcomes)
    rows = [_fields(outcome.row, "row") for outcome in outcomes]
    values = [
        _fields(outcome.result.value, "value") if outcome.result else {} for outcome in outcomes
    ]
    usages = [outcome.result.usage if outcome.result else None for outcome in outcomes]

    columns: dict[object, Any] = {}
    for prefix, records in (("row", rows), ("value", values)):
        for name in dict.fromkeys(name for record in records for name in record):
            label = name
            while label in columns or label in _RESERVED_COLUMNS:
                label = f"{prefix}.{label}"
            columns[label] = [record.get(name) for record in records]
    errors = [outcome.error for outcome in outcomes]
    columns["error"] = [error and f"{type(error).__name__}: {error}" for error in errors]
    columns["prompt_tokens"] = [usage and usage.prompt_tokens for usage in usages]
    columns["completion_tokens"] = [usage and usage.completion_tokens for usage in usages]
    results = [outcome.result for outcome in outcomes]
    columns["cut_off"] = [
        bool(x and (x.finish_reason == "length" or x.closed_early)) for x in results
    ]

    pd = _import_extra("pandas")
    for label, cells in columns.items():
        # A failed row's `None` would make pandas store integers as floats, which lose digits.
        if {type(cell) for cell in cells} == {int, type(None)}:
            fits = all(abs(cell or 0) < 2**63 for cell in cells)
            columns[label] = pd.array(cells, dtype="Int64" if fits else object)
    index = [outcome.index for outcome in outcomes]
    frame: pandas.DataFrame = pd.DataFrame(columns, index=index)
    return frame


class _Panel:
    """An area of the cell's output that is redrawn in place."""

    def __init__(self) -> None:
        self.data: object = ""
        self.reasoning = ""
        self.drawn_at = 0.0
        display = _import_extra("IPython.display")
        self.handle = display.DisplayHandle()
        self.handle.display(self._mime_bundle("waiting…"), raw=True)

    def draw(self, status: str) -> None:
        self.handle.update(self._mime_bundle(status), raw=True)
        self.drawn_at = time.monotonic()

    def _mime_bundle(self, status: str) -> dict[str, str]:
        html = panel_html(self.data, status, self.reasoning)
        return {"text/html": html, "text/plain": f"{self.data!a} ({status})"}


async def _snapshots(stream: Stream[Any]) -> AsyncIterator[tuple[object, str]]:
    """Yield the answer so far, as JSON data or as text, with the reasoning so far."""
    try:
        async for partial in stream.partials():
            yield partial.data, ""
    except ConfigError:  # The output is not JSON. If the request failed, the loop raises too.
        text = reasoning = ""
        async for delta in stream:
            text, reasoning = text + delta.text, reasoning + delta.reasoning
            yield text, reasoning


def _fields(value: Any, default_name: str) -> Mapping[Any, object]:
    """A value's fields by name. A value with no fields is one field, called `default_name`."""
    if isinstance(value, BaseModel):
        value = value.model_dump()
    elif is_dataclass(value) and not isinstance(value, type):
        value = asdict(value)
    elif hasattr(value, "_asdict"):
        value = value._asdict()
    return value if isinstance(value, Mapping) else {default_name: value}


def _import_extra(module: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {module}, from the `notebook` extra: `pip install '.[notebook]'` in a "
            "checkout."
        ) from error
