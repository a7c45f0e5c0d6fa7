"""One function for each kind of constraint. Each returns the value or raises an error."""

import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from itertools import islice
from typing import Any

import jsonschema
import regex
from pydantic import ValidationError

from asyncsdk.errors import InvalidOutputError
from asyncsdk.schemas import limits
from asyncsdk.schemas.json import BROKEN_SCHEMA_ERRORS, Document, Fitting, Shape
from asyncsdk.schemas.json.validators import is_about_patterns
from asyncsdk.schemas.regex import timed_match
from asyncsdk.schemas.source import Source
from asyncsdk.schemas.validate.grammars import Recogniser
from asyncsdk.schemas.validate.python_types import TypeValidator
from asyncsdk.types.paths import Path

_MAX_ERRORS = 20
_ERRORS_IN_MESSAGE = 5
_MAX_UNION_ERRORS = 5_000
_HUGE_NUMBER = regex.compile(r"[0-9][eE]\+?[0-9]{3}|[0-9]{200}")


def parse_typed(validator: TypeValidator, pattern_guard: Document | None, text: str) -> Any:
    """Validate JSON as a Python type.

    `pattern_guard` is the type's JSON Schema, whose patterns are then checked first, under a time
    limit. A model with its own `__init__` runs Python's `re`, whatever validator it is given.
    """
    if validator.has_nested_unions:
        validator = _within_step_limit(validator, text)
    if pattern_guard is not None:
        errors = _schema_errors(pattern_guard, _load_json(text))
        _raise_if_any([error for error in errors if is_about_patterns(error)])
    elif _HUGE_NUMBER.search(text):
        _load_json(text)  # Pydantic would read `1e999` as infinity.
    try:
        with nullcontext() if pattern_guard is None else _within_limits():
            return validator.validate(text)
    except ValidationError as error:
        count = error.error_count()
        if not validator.has_nested_unions or count <= _MAX_UNION_ERRORS:
            details = error.errors(include_url=False, include_context=False)
            raise _invalid_output(details) from error
    # Pydantic lists all of its errors or none. Raising outside the handler lets go of them.
    raise error_at((), "union", f"it fits no choice of its unions, which gave {count:,} errors")


def parse_json(document: Document, text: str) -> Any:
    """Validate JSON against a JSON Schema, and return it as plain data."""
    value = _load_json(text)
    _raise_if_any(_schema_errors(document, value))
    return value


def with_distinct_keys(parse: Callable[[str], Any], text: str) -> Any:
    """Parse JSON whose keys the model chooses. Given two values for a key, parsers drop one."""

    def checked(members: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, member in members:
            if found.setdefault(key, member) != member:
                raise error_at((), "repeated_key", f"the key {key!r:.100} has two values")
        return found

    value = parse(text)
    with suppress(ValueError, RecursionError):  # Only validation says what is too long or too deep.
        json.loads(text, object_pairs_hook=checked)
    return value


def parse_regex(pattern: regex.Pattern[str], text: str) -> str:
    """Return the text, if all of it matches the pattern."""
    with _within_limits():
        if not timed_match(pattern.fullmatch, text):
            raise error_at((), "pattern", f"it does not match {pattern.pattern!r:.200}")
    return text


def parse_choice(values: Mapping[str, object], text: str) -> object:
    """Return the option that the text spells."""
    if text not in values:
        raise error_at((), "choice", f"{text!r:.100} is not one of the options")
    return values[text]


def parse_grammar(recogniser: Recogniser, text: str) -> str:
    """Return the text, if it is a sentence of the grammar."""
    with _within_limits():
        if reason := recogniser.find_error(text):
            raise error_at((), "grammar", reason)
    return text


def check_quotes(shape: Shape, text: str, source: str, path: Path = ()) -> None:
    """Raise `InvalidOutputError` if JSON text has a quote that the source does not hold."""
    fitting = Fitting(Source(source).holds)
    with _within_limits():
        errors = [
            {
                "type": "quote",
                "loc": fitted.path,
                "msg": f"{quote!r:.100} is not a stretch of whole words in the text",
            }
            for fitted in fitting.parts(shape, _load_json(text), path)
            for quote in fitting.false_quotes(fitted)
        ]
    if errors:
        raise _invalid_output(errors)


def _within_step_limit(validator: TypeValidator, text: str) -> TypeValidator:
    with _within_limits():
        affordable = validator.within_step_limit(text)
    if affordable is None:
        raise error_at(
            (),
            "too_complex",
            f"its unions nest too deeply to be checked: the limit is {limits.UNION_STEPS:,} "
            "steps. Nest less, or give each union a `discriminator`",
        )
    return affordable


def _load_json(text: str) -> Any:
    """Parse JSON, refusing NaN and numbers that overflow to infinity."""

    def finite(number: str) -> float:
        if not math.isfinite(value := float(number)):
            raise ValueError(f"{number:.40} is not a finite number")
        return value

    def whole(number: str) -> int:
        finite(number)
        return int(number)

    try:
        return json.loads(text, parse_float=finite, parse_int=whole, parse_constant=finite)
    except (ValueError, RecursionError) as error:
        raise error_at((), "json_invalid", f"it is not JSON: {error}") from None


def _schema_errors(document: Document, value: Any) -> list[jsonschema.ValidationError]:
    with _within_limits():
        try:
            return list(islice(document.errors(value), _MAX_ERRORS))
        except BROKEN_SCHEMA_ERRORS as error:
            raise error_at((), "unchecked", f"it could not be checked: {error}") from error


def _raise_if_any(errors: Sequence[jsonschema.ValidationError]) -> None:
    details = [
        {"type": str(error.validator), "loc": tuple(error.absolute_path), "msg": error.message}
        for error in errors
    ]
    if details:
        raise _invalid_output(details)


@contextmanager
def _within_limits() -> Iterator[None]:
    """Treat an output as not valid if checking it runs out of time or stack."""
    try:
        with limits.time_limit(limits.VALIDATION_SECONDS):
            yield
    except TimeoutError:
        raise error_at((), "timeout", "it could not be checked within the time limit") from None
    except (RecursionError, OverflowError) as error:
        raise error_at((), "too_complex", f"it could not be checked: {error}") from None


def error_at(path: Path, kind: str, message: str) -> InvalidOutputError:
    return _invalid_output([{"type": kind, "loc": path, "msg": message}])


def _invalid_output(errors: Sequence[Mapping[str, Any]]) -> InvalidOutputError:
    lines = []
    for error in errors[:_ERRORS_IN_MESSAGE]:
        location, message = ".".join(map(str, error["loc"])), f"{error['msg']:.300}"
        lines.append(f"{location}: {message}" if error["loc"] else message)
    return InvalidOutputError(f"The output is not valid: {'; '.join(lines)}", errors=errors)
