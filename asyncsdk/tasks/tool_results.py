"""Writes what a tool returned for the model to read: all of it, or an error."""

import sys
from collections.abc import Sized
from typing import Any

from pydantic_core import PydanticSerializationError, to_json

from asyncsdk.errors import ConfigError
from asyncsdk.types import Image
from asyncsdk.types.images import is_pil_image
from asyncsdk.types.messages import Content


def result_content(tool: str, value: object) -> Content:
    """Return a picture as it is, and any other value as JSON. This blocks.

    A picture inside a value is numbered in the JSON, and follows it.
    """
    pictures: list[Image] = []

    def convert(part: Any) -> object:
        if not (isinstance(part, Image) or is_pil_image(part)):
            return _plain_data(part)
        pictures.append(part if isinstance(part, Image) else Image(part))
        return f"picture {len(pictures)}"

    try:
        text = to_json(value, fallback=convert).decode()
    except (PydanticSerializationError, ValueError) as error:
        reason = str(error).removeprefix("Error serializing to JSON: ").removeprefix("TypeError: ")
        raise ConfigError(
            f"The result of the tool {tool!r} cannot be shown to the model: {reason}. "
            "Return a string, an Image, or data that JSON can hold."
        ) from error
    if isinstance(value, Image) or is_pil_image(value):
        return [*pictures]
    return [text, *pictures] if pictures else text


def _plain_data(value: Any) -> object:
    """Convert tables and arrays, which `str` would abbreviate, and values that spell themselves."""
    if pandas := sys.modules.get("pandas"):
        if value is pandas.NA:
            return None
        if isinstance(value, pandas.DataFrame | pandas.Series):
            return _from_pandas(pandas, value)
    for method in ("to_dicts", "to_pylist", "to_list", "tolist"):  # Polars, Arrow, NumPy, PyTorch
        if hasattr(value, method):
            return getattr(_with_readable_times(value), method)()
    has_own_text = isinstance(value, type) or any(
        "__str__" in vars(kind) for kind in type(value).__mro__[:-1]
    )
    if has_own_text and not isinstance(value, Sized):
        return str(value)
    raise TypeError(f"it holds a value of the type {type(value).__name__}")


def _from_pandas(pandas: Any, table: Any) -> object:
    only_counts_rows = table.index.equals(pandas.RangeIndex(len(table)))
    if any(table.index.names) or not only_counts_rows:  # Such as years, or a `groupby`'s keys.
        table = table.reset_index(allow_duplicates=True)
    table = table.astype(object).where(table.notna(), None)
    if isinstance(table, pandas.Series):
        return table.tolist()
    if table.columns.is_unique:
        return table.to_dict("records")
    return [table.columns.tolist(), *table.to_numpy().tolist()]


def _with_readable_times(array: Any) -> Any:
    """NumPy would give a time in nanoseconds as a bare integer."""
    is_time = getattr(getattr(array, "dtype", None), "kind", None) in ("M", "m")
    return array.astype(str) if is_time else array
