"""Constraints on text that is not JSON. They are checked when first used."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum
from itertools import islice
from typing import Generic, Literal, TypeVar, overload

from asyncsdk.errors import SchemaError
from asyncsdk.schemas import limits

T_co = TypeVar("T_co", covariant=True)
E = TypeVar("E", bound=Enum)


class Form(Generic[T_co]):
    """Tells type checkers what a constraint's value is."""


@dataclass(frozen=True)
class Regex(Form[str]):
    """The whole output matches `pattern`."""

    pattern: str | re.Pattern[str]


@dataclass(frozen=True, init=False)
class Choice(Form[T_co]):
    """The output is one of some strings. For an `Enum`, the value is the member."""

    options: tuple[T_co, ...]

    @overload
    def __init__(self: "Choice[E]", options: type[E] | Iterable[E]) -> None: ...
    @overload
    def __init__(self: "Choice[str]", options: Iterable[str]) -> None: ...
    def __init__(self, options: Iterable[object]) -> None:
        if isinstance(options, str) or not isinstance(options, Iterable):
            raise SchemaError(f"Choice takes a list of strings or an Enum, not {options!r:.80}.")
        # One too many is enough to be refused, and an iterable may have no end.
        object.__setattr__(self, "options", tuple(islice(options, limits.CHOICES + 1)))


@dataclass(frozen=True)
class Grammar(Form[str]):
    """The output is a sentence of a grammar. Its `syntax` is detected unless it is stated."""

    text: str
    syntax: Literal["lark", "gbnf"] | None = field(default=None, kw_only=True)
