"""For each kind of `schema=`: what to enforce, how to validate, and what to show the model."""

import json
import re
import sys
from collections.abc import Callable, Mapping
from enum import Enum
from functools import partial
from reprlib import repr as brief_repr
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from asyncsdk.errors import SchemaError
from asyncsdk.schemas import budget, core_schemas, grammars, limits, patterns, validation
from asyncsdk.schemas.brief import describe_choice, describe_schema
from asyncsdk.schemas.document import Document
from asyncsdk.schemas.earley import Recogniser
from asyncsdk.schemas.elements import Structure
from asyncsdk.schemas.forms import Choice, Grammar, Regex
from asyncsdk.schemas.pydantic_types import json_schema_of
from asyncsdk.schemas.spec import Spec


class Parts(NamedTuple):
    """The fields of a `Constraint`."""

    spec: Spec
    parse: Callable[[str], Any]
    brief: str | None = None
    slow: bool = False
    structure: Structure | None = None


def build(schema: object) -> Parts:
    with budget.for_rewriting():
        schema = _from_outlines(schema)
        match schema:
            case Mapping():
                return _json_schema(dict(schema))
            case Regex():
                return _regex(schema.pattern)
            case re.Pattern():
                return _regex(schema)
            case Choice():
                return _choice(schema.options)
            case Grammar():
                return _grammar(schema)
            case None | str() | bytes() | int() | float() | list() | tuple() | set():
                raise SchemaError(
                    f"{brief_repr(schema)} is not a schema. Pass a type, a JSON Schema as a dict, "
                    "Regex(...), Choice([...]) or Grammar(...)."
                )
        return _type(schema)


def _type(annotation: Any) -> Parts:
    limits.check_schema(annotation)
    try:
        adapter = TypeAdapter(annotation)
        schema = json_schema_of(adapter)
    except (RecursionError, TimeoutError):
        raise
    except Exception as error:
        raise SchemaError(f"{annotation!r:.100} has no JSON Schema: {error}") from error
    document = Document(_as_text(schema), trusted=True)
    risky = core_schemas.uses_backtracking_patterns(adapter.core_schema)
    config = core_schemas.root_config(adapter.core_schema)
    validate = core_schemas.validator_of(adapter.core_schema, config, adapter)
    parse = partial(validation.parse_typed, validate, document if risky else None)
    structure = Structure(document, adapter, guarded=risky)
    return Parts(Spec("json", document.source), parse, describe_schema(document), risky, structure)


def _json_schema(schema: dict[str, Any]) -> Parts:
    document = Document(_as_text(schema))
    parse = partial(validation.parse_json, document)
    spec = Spec("json", document.source)
    return Parts(spec, parse, describe_schema(document), slow=True, structure=Structure(document))


def _as_text(schema: object) -> str:
    limits.check_schema(schema)
    try:
        return json.dumps(schema, allow_nan=False, separators=(",", ":"))
    except (TypeError, ValueError) as error:
        raise SchemaError(f"The schema is not JSON: {error}") from None


def _regex(pattern: object) -> Parts:
    if isinstance(pattern, re.Pattern) and isinstance(pattern.pattern, str):
        pattern = patterns.source_of(pattern)
    if not isinstance(pattern, str):
        raise SchemaError(f"A pattern is a string, not {pattern!r:.60}.")
    parse = partial(validation.parse_match, patterns.compile_checked(pattern))
    return Parts(Spec("regex", pattern), parse, slow=True)


def _choice(options: tuple[object, ...]) -> Parts:
    limits.check("Choice", len(options), limits.CHOICES, "options")
    values: dict[str, object] = {}
    for option in options:
        if not isinstance(option, str | Enum):
            raise SchemaError(f"A Choice holds strings or Enum members, not {option!r:.60}.")
        values.setdefault(str(option.value) if isinstance(option, Enum) else option, option)
    if not values:
        raise SchemaError("A Choice needs at least one option.")
    limits.check("Choice", sum(map(len, values)), limits.PATTERN_CHARACTERS // 2, "characters")
    spec = Spec("regex", "|".join(map(re.escape, values)))
    return Parts(spec, partial(validation.parse_member, values), describe_choice(values))


def _grammar(grammar: Grammar) -> Parts:
    if not isinstance(grammar.text, str):
        raise SchemaError(f"A grammar is a string, not {grammar.text!r:.60}.")
    if grammar.syntax not in (None, "lark", "gbnf"):
        raise SchemaError(f"A grammar's syntax is 'lark' or 'gbnf', not {grammar.syntax!r:.60}.")
    limits.check("grammar", len(grammar.text), limits.GRAMMAR_CHARACTERS, "characters")
    spec = Spec(grammar.syntax or grammars.detect_syntax(grammar.text), grammar.text)
    recogniser = Recogniser(grammars.load(spec))
    return Parts(spec, partial(validation.parse_sentence, recogniser), slow=True)


def _from_outlines(schema: Any) -> object:
    """Restate an Outlines term. Whoever has one has imported Outlines already."""
    dsl = sys.modules.get("outlines.types.dsl")
    if dsl is None or not isinstance(schema, dsl.Term):
        return schema
    if isinstance(schema, dsl.JsonSchema):
        if schema.whitespace_pattern is not None:
            raise SchemaError("`whitespace_pattern` cannot be honoured: JSON comes on one line.")
        return json.loads(schema.schema)
    if isinstance(schema, dsl.CFG):
        return Grammar(schema.definition)
    try:
        return Regex(dsl.to_regex(schema))
    except (TypeError, ValueError) as error:
        raise SchemaError(f"This Outlines term cannot be used: {error}") from error
