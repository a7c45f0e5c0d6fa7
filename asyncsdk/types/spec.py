"""A constraint as engines see it, and the plan for enforcing it."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

BackendName = Literal["llguidance", "xgrammar", "outlines", "lm-format-enforcer"]
Backend = Literal["auto", BackendName]
Kind = Literal["json", "regex", "lark", "gbnf"]


class Spec(NamedTuple):
    """A JSON Schema, pattern or grammar, as text. Equal specs share one compiled form."""

    kind: Kind
    source: str


class Rule(NamedTuple):
    """One rule of a schema, as a named tuple.

    Attributes:
        path: A JSON pointer, such as `#/properties/tags`.
        keyword: The rule's keyword there, such as `uniqueItems`.
    """

    path: str
    keyword: str


@dataclass(frozen=True)
class Plan:
    """How a schema will be enforced.

    Attributes:
        backend: The library that computes its masks.
        unenforced: The rules that the masks cannot enforce, and only validation checks.
    """

    backend: str
    unenforced: tuple[Rule, ...] = ()
