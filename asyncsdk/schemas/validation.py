"""The last word on an output. Each function returns the value, or raises why there is none."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from itertools import islice
from typing import Any

import jsonschema
import regex
from pydantic import ValidationError

from asyncsdk.errors import InvalidOutputError
from asyncsdk.schemas import budget, limits
from asyncsdk.schemas.core_schemas import Validate
from asyncsdk.schemas.document import MALFORMED, Document
from asyncsdk.schemas.earley import Recogniser

_MOST_ERRORS = 20
_HUGE_EXPONENT = regex.compile(r"[0-9][eE]\+?[0-9]{3}")


def parse_typed(validate: Validate, pattern_guard: Document | None, text: str) -> Any:
    """A guard tries the patterns first, since a model with its own `__init__` still runs `re`."""
    if pattern_guard is not None:
        _raise_for([it for it in _errors(pattern_guard, _load(text)) if _is_about_patterns(it)])
    elif _HUGE_EXPONENT.search(text):
        _load(text)  # Pydantic would read `1e999` as infinity.
    try:
        with nullcontext() if pattern_guard is None else _in_time():
            return validate(text)
    except ValidationError as error:
        raise _invalid(error.errors(include_url=False, include_context=False)) from error


def parse_json(document: Document, text: str) -> Any:
    value = _load(text)
    _raise_for(_errors(document, value))
    return value


def parse_match(pattern: regex.Pattern[str], text: str) -> str:
    with _in_time():
        if not pattern.fullmatch(text, timeout=limits.MATCH_SECONDS, concurrent=True):
            raise _problem("pattern", f"it does not match {pattern.pattern!r:.200}")
    return text


def parse_member(values: Mapping[str, object], text: str) -> object:
    if text not in values:
        raise _problem("choice", f"{text!r:.100} is not one of the options")
    return values[text]


def parse_sentence(recogniser: Recogniser, text: str) -> str:
    with _in_time():
        if complaint := recogniser.complaint(text):
            raise _problem("grammar", complaint)
    return text


def _load(text: str) -> Any:
    def finite(number: str) -> float:
        if not math.isfinite(value := float(number)):
            raise ValueError(f"{number:.40} is not a finite number")
        return value

    try:
        return json.loads(text, parse_float=finite, parse_constant=finite)
    except (ValueError, RecursionError) as error:
        raise _problem("json_invalid", f"it is not JSON: {error}") from None


def _errors(document: Document, value: Any) -> list[jsonschema.ValidationError]:
    with _in_time():
        try:
            return list(islice(document.errors(value), _MOST_ERRORS))
        except MALFORMED as error:
            raise _problem("unchecked", f"it could not be checked: {error}") from error


def _is_about_patterns(error: jsonschema.ValidationError) -> bool:
    return error.validator == "pattern" or any(map(_is_about_patterns, error.context or ()))


def _raise_for(errors: Sequence[jsonschema.ValidationError]) -> None:
    if errors:
        raise _invalid(
            [
                {"type": str(it.validator), "loc": tuple(it.absolute_path), "msg": it.message}
                for it in errors
            ]
        )


@contextmanager
def _in_time() -> Iterator[None]:
    try:
        with budget.of(limits.VALIDATION_SECONDS):
            yield
    except TimeoutError:
        raise _problem("timeout", "it could not be checked within the time limit") from None
    except (RecursionError, OverflowError) as error:
        raise _problem("too_complex", f"it could not be checked: {error}") from None


def _problem(kind: str, message: str) -> InvalidOutputError:
    return _invalid([{"type": kind, "loc": (), "msg": message}])


def _invalid(errors: Sequence[Mapping[str, Any]]) -> InvalidOutputError:
    lines = [
        (".".join(map(str, error["loc"])) + ": " if error["loc"] else "") + f"{error['msg']:.300}"
        for error in errors[:5]
    ]
    return InvalidOutputError(f"The output is not valid: {'; '.join(lines)}", errors=errors)
