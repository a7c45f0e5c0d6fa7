"""A constraint as engines see it, and the plan for enforcing it."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

BackendName = Literal["llguidance", "xgrammar", "outlines", "lm-format-enforcer"]
Backend = Literal["auto", BackendName]
Kind = Literal["json", "regex", "lark", "gbnf"]


class Spec(NamedTuple):
    """A JSON Schema, pattern or grammar, as text. Equal specs compile to the same thing."""

    kind: Kind
    source: str


class Rule(NamedTuple):
    """A keyword, and the JSON pointer to its place in the schema, such as `#/properties/tags`."""

    path: str
    keyword: str


@dataclass(frozen=True)
class Plan:
    """Which backend serves a constraint, and the rules that only final validation checks."""

    backend: str
    unenforced: tuple[Rule, ...] = ()
