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
    """One rule of a schema: a JSON pointer such as `#/properties/tags`, and a keyword there."""

    path: str
    keyword: str


@dataclass(frozen=True)
class Plan:
    """Which backend serves a constraint, and the rules that only final validation checks."""

    backend: str
    unenforced: tuple[Rule, ...] = ()
