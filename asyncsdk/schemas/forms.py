"""The public types for `schema=`: `Regex`, `Choice`, `Grammar`, `Quote`."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from itertools import islice
from typing import Annotated, Any, Generic, Literal, TypeVar, overload

from asyncsdk.errors import SchemaError
from asyncsdk.schemas import limits

T_co = TypeVar("T_co", covariant=True)
E = TypeVar("E", bound=Enum)

QUOTE_FORMAT = "quote"


class Form(Generic[T_co]):
    """Base of the constraints that are not JSON. Its parameter is the type of the value."""


@dataclass(frozen=True)
class Regex(Form[str]):
    r"""Constrains the whole output to match a regular expression. The value is the text.

    Args:
        pattern: A string, or a compiled pattern with its flags. It needs no `^` or `$`. What no
            backend can enforce, such as a back-reference, is checked only by final validation.

    Raises:
        SchemaError: On first use, if the pattern is broken or too large.

    Example:
        result = await client.generate("Invent an order code.", schema=Regex(r"[A-Z]{2}-\d{4}"))
        print(result.value)
    """

    pattern: str | re.Pattern[str]


@dataclass(frozen=True, init=False)
class Choice(Form[T_co]):
    """Constrains the output to be exactly one of several options. The value is that option.

    Args:
        options: Strings, `Enum` members, or an `Enum` class. For a member, the model writes the
            text of its `value`, and the result holds the member. A mapping gives each option a
            description, or `None`, and the model is shown those.

    Raises:
        SchemaError: At once, if `options` is a single string or is not iterable. On first use, if
            it is empty or too large, or holds anything but strings and `Enum` members.

    Example:
        result = await client.generate(review, schema=Choice(["positive", "negative"]))
        print(result.value)
    """

    options: tuple[T_co, ...]
    descriptions: tuple[str | None, ...]
    """One for each option, if they came as a mapping."""

    @overload
    def __init__(self: "Choice[E]", options: type[E] | Iterable[E]) -> None: ...
    @overload
    def __init__(self: "Choice[str]", options: Iterable[str]) -> None: ...
    def __init__(self, options: Iterable[object]) -> None:
        if isinstance(options, str) or not isinstance(options, Iterable):
            raise SchemaError(f"Choice takes a list of strings or an Enum, not {options!r:.80}.")
        # The iterable may be endless. One option over the limit is enough to refuse it later.
        object.__setattr__(self, "options", tuple(islice(options, limits.CHOICES + 1)))
        described = options.values() if isinstance(options, Mapping) else ()
        object.__setattr__(self, "descriptions", tuple(islice(described, limits.CHOICES + 1)))


@dataclass(frozen=True)
class Grammar(Form[str]):
    """Constrains the output to be a sentence of a context-free grammar. The value is the text.

    Args:
        text: The grammar. In Lark it begins at the rule `start`, and may import only Lark's own
            libraries. In GBNF it begins at the rule `root`.
        syntax: `"lark"` or `"gbnf"`. By default, a grammar that defines a rule with `::=` is GBNF.

    Raises:
        SchemaError: On first use, if the grammar is broken, is too large or has no sentence, or if
            the chosen backend cannot enforce grammars.

    Example:
        addition = Grammar('root ::= [0-9]+ " + " [0-9]+')
        result = await client.generate("Write a sum.", schema=addition)
    """

    text: str
    syntax: Literal["lark", "gbnf"] | None = field(default=None, kw_only=True)


def label_text(option: Any) -> Any:
    """Return what the model writes for an option of a `Choice`."""
    return str(option.value) if isinstance(option, Enum) else option


@dataclass(frozen=True)
class _Quoted:
    """Marks the JSON Schema only, so the type stays a plain `str` everywhere else."""

    def __get_pydantic_json_schema__(self, core_schema: Any, handler: Any) -> dict[str, Any]:
        return {**handler(core_schema), "format": QUOTE_FORMAT}


Quote = Annotated[str, _Quoted()]
"""A `str` of whole words, copied in one stretch from the last user message.

A run of whitespace is written as one space. In a JSON Schema, it is a string whose `format` is
`quote`.

Example:
    class Receipt(BaseModel):
        company: Quote
        total: Quote | None
"""
