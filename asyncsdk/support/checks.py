"""Reports an unknown or invalid argument as one readable `ConfigError`."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from functools import cache
from typing import Any, TypeVar, cast

from pydantic import TypeAdapter, ValidationError

from asyncsdk.errors import ConfigError

T = TypeVar("T")


def checked_options(kind: type[T], options: Mapping[str, Any]) -> T:
    """Check names, types and ranges against a `TypedDict`, and return a copy."""
    reject_unknown(options, kind.__annotations__, "option")
    return validated(kind, options, "option")


def validated(kind: type[T], given: Mapping[str, Any], what: str) -> T:
    try:
        checked: T = _adapter(cast(type, kind)).validate_python(dict(given))
    except ValidationError as error:
        raise config_error(error, what) from None
    return checked


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def reject_unknown(names: Iterable[object], known: Iterable[str], what: str) -> None:
    """Raise for the first name that is not known, and suggest the nearest one that is."""
    known = list(known)
    for name in names:
        if name not in known:
            nearest = get_close_matches(str(name), known, n=1)
            hint = f"Did you mean {nearest[0]!r}? " if nearest else ""
            raise ConfigError(f"Unknown {what} {name!r}. {hint}".rstrip())


def config_error(error: ValidationError, what: str) -> ConfigError:
    problems: dict[object, str] = {}
    for item in error.errors():
        # A union reports once for each member; the first says enough.
        problems.setdefault(item["loc"][0], f"{item['msg']} (got {item['input']!r:.80})")
    return ConfigError("; ".join(f"Bad {what} {name!r}: {why}" for name, why in problems.items()))


def positive_int(name: str, value: object) -> int:
    if not isinstance(value, int) or isinstance(value, bool) or value < 1:
        raise ConfigError(f"`{name}` must be a whole number, at least 1 (got {value!r}).")
    return value
