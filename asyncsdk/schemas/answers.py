"""Writes a given value as the text that the model would have to write for it."""

import json
from contextlib import suppress
from typing import Any

from asyncsdk.errors import InvalidOutputError
from asyncsdk.schemas.base import Constraint
from asyncsdk.schemas.forms import label_text
from asyncsdk.schemas.json import Fitting, Shape, child_of, dumps
from asyncsdk.schemas.source import single_spaced
from asyncsdk.schemas.validate import error_at
from asyncsdk.schemas.values import as_written
from asyncsdk.types.paths import Path


def checked_answer(
    constraint: Constraint | None, value: object, source: str | None
) -> tuple[str, Any]:
    """Return a value's text, and what validation makes of it. Raises `InvalidOutputError`.

    Quotes are checked only if there is a `source`.
    """
    shape = constraint.shape if constraint else None
    if shape:
        text = _json_text(shape, value)
    elif isinstance(label := label_text(value), str):
        text = label
    else:
        raise error_at((), "string_type", f"it must be a string, not {value!r:.60}")
    validated = constraint.check(text, source) if constraint else text
    is_instance = hasattr(value, "__pydantic_fields__") and type(value) is type(validated)
    if is_instance and shape and _json_text(shape, validated) != text:
        message = "a validator changes this instance again. Pass what the model should write"
        raise error_at((), "not_repeatable", f"{message}, as plain data")
    return text, validated


def shown_answer(constraint: Constraint | None, value: object, source: str | None) -> str:
    """Return a value's text, which is the same for plain data and for an instance made from it."""
    text, validated = checked_answer(constraint, value, source)
    with suppress(InvalidOutputError):  # A serialiser may write what validation does not read.
        complete, again = checked_answer(constraint, validated, source)
        # The second test fails for a default that varies, such as a new id or the time.
        if again == validated and (
            complete == text or (constraint and constraint.parse(text) == again)
        ):
            return complete
    return text


def _json_text(root: Shape, value: object) -> str:
    try:
        data = as_written(value)
        json.dumps(data, allow_nan=False)
        return dumps(_laid_out(Fitting(), root, data, ()))
    except (ValueError, RecursionError) as error:
        raise error_at((), "json_type", f"it cannot be written as JSON: {error}") from None


def _laid_out(fitting: Fitting, shape: Shape | None, data: Any, path: Path) -> Any:
    """Put keys in their declared order, and single spaces in quotes."""
    if shape is None:
        raise error_at(path, "extra_forbidden", "the schema has no such field")
    own = fitting.branch(shape, data)

    def member(step: str | int) -> Any:
        return _laid_out(fitting, child_of(own, step), data[step], (*path, step))

    if isinstance(data, dict):
        keys = dict.fromkeys([*(key for key in own.properties if key in data), *data])
        return {key: member(key) for key in keys}
    if isinstance(data, list):
        return [member(index) for index in range(len(data))]
    return single_spaced(data) if own.quoted and isinstance(data, str) else data
