"""Builds a `Constraint` from each kind of `schema=` argument."""

import json
import re
import sys
from collections.abc import Callable, Mapping
from enum import Enum
from functools import partial
from reprlib import repr as short_repr
from typing import Any

from pydantic import TypeAdapter

from asyncsdk.errors import SchemaError
from asyncsdk.schemas import limits, validate
from asyncsdk.schemas.base import Constraint
from asyncsdk.schemas.forms import Choice, Grammar, Regex, label_text
from asyncsdk.schemas.grammar import detect_syntax, load_grammar
from asyncsdk.schemas.json import (
    UNENFORCED,
    Document,
    Shape,
    json_schema_of,
    reachable,
    rewrite,
    unwrap,
)
from asyncsdk.schemas.partial import JsonStructure
from asyncsdk.schemas.regex import compile_pattern, text_with_flags
from asyncsdk.schemas.schema_prompt import describe_choice, describe_schema
from asyncsdk.types import Spec


def build(schema: object) -> Constraint:
    """Check a schema and build its constraint. Raises `SchemaError` if it cannot be used."""
    with limits.for_rewriting():
        schema = _convert_outlines_term(schema)
        match schema:
            case Mapping():
                return _from_json_schema(dict(schema))
            case Regex():
                return _from_regex(schema.pattern)
            case re.Pattern():
                return _from_regex(schema)
            case Choice():
                return _from_choice(schema)
            case Grammar():
                return _from_grammar(schema)
            case None | str() | bytes() | int() | float() | list() | tuple() | set():
                raise SchemaError(
                    f"{short_repr(schema)} is not a schema. Pass a type, a JSON Schema as a dict, "
                    "Regex(...), Choice([...]) or Grammar(...)."
                )
        return _from_type(schema)


def _from_type(annotation: Any) -> Constraint:
    limits.check_schema(annotation)
    try:
        adapter = TypeAdapter(annotation)
        schema = json_schema_of(adapter)
    except (RecursionError, TimeoutError):
        raise
    except Exception as error:
        raise SchemaError(f"{annotation!r:.100} has no JSON Schema: {error}") from error
    core_schema = adapter.core_schema
    _refuse_functions(core_schema)
    document = Document(_to_json_text(schema), trusted=True)
    uses_python_re = validate.uses_python_re(core_schema)
    validator = validate.TypeValidator(core_schema, validate.root_config(core_schema), adapter)
    is_marked = UNENFORCED in document.text
    return _json_constraint(
        document,
        partial(validate.parse_typed, validator, document if uses_python_re else None),
        slow=uses_python_re or validator.has_nested_unions,
        structure=JsonStructure(document, adapter, uses_python_re=uses_python_re),
        original_spec=_json_spec(json_schema_of(adapter, marked=False)) if is_marked else None,
    )


def _refuse_functions(core_schema: validate.CoreSchema) -> None:
    """Pydantic would call a function that stands in a type, with whatever the model wrote."""
    for part in validate.walk(core_schema):
        # A named tuple is also a `call`, but of its class.
        if part.get("type") == "call" and not isinstance(part["function"], type):
            name = getattr(part["function"], "__qualname__", part["function"])
            raise SchemaError(
                f"The function `{name}` is not a schema. To get its arguments as a value, pass a "
                "model or a dataclass. To have the model call it, pass it to `run` as a tool."
            )


def _from_json_schema(given: dict[str, Any]) -> Constraint:
    original = _json_spec(given)
    document = Document(unwrap(original.source))
    return _json_constraint(
        document,
        partial(validate.parse_json, document),
        slow=True,
        structure=JsonStructure(document),
        original_spec=original,
    )


def _json_constraint(document: Document, parse: Callable[[str], Any], **others: Any) -> Constraint:
    root, _ = rewrite(document)
    shapes = reachable(root)
    has_quotes = any(shape.quoted or shape.quoted_keys for shape in shapes)
    if any(map(_takes_any_keys, shapes)):
        parse = partial(validate.with_distinct_keys, parse)
    spec = Spec("json", document.text)
    return Constraint(
        spec, parse, describe_schema(root), shape=root, has_quotes=has_quotes, **others
    )


def _takes_any_keys(shape: Shape) -> bool:
    return shape.kind == "any" or (shape.kind == "object" and shape.is_open)


def _json_spec(schema: object) -> Spec:
    return Spec("json", _to_json_text(schema))


def _to_json_text(schema: object) -> str:
    limits.check_schema(schema)
    try:
        return json.dumps(schema, allow_nan=False, separators=(",", ":"))
    except (TypeError, ValueError) as error:
        raise SchemaError(f"The schema is not JSON: {error}") from None


def _from_regex(pattern: object) -> Constraint:
    if isinstance(pattern, re.Pattern) and isinstance(pattern.pattern, str):
        pattern = text_with_flags(pattern)
    if not isinstance(pattern, str):
        raise SchemaError(f"A pattern is a string, not {pattern!r:.60}.")
    parse = partial(validate.parse_regex, compile_pattern(pattern))
    return Constraint(Spec("regex", pattern), parse, slow=True)


def _from_choice(choice: Choice[object]) -> Constraint:
    options = choice.options
    limits.check("Choice", len(options), limits.CHOICES, "options")
    values: dict[str, object] = {}
    for option in options:
        if not isinstance(option, str | Enum):
            raise SchemaError(f"A Choice holds strings or Enum members, not {option!r:.60}.")
        values.setdefault(label_text(option), option)
    if not values:
        raise SchemaError("A Choice needs at least one option.")
    # Escaping can double the length of the pattern.
    limits.check("Choice", sum(map(len, values)), limits.PATTERN_CHARACTERS // 2, "characters")
    limits.check_encodable("Choice", " ".join(values))
    spec = Spec("regex", "|".join(map(re.escape, values)))
    labels = tuple((label_text(option), option) for option in options)
    parse = partial(validate.parse_choice, values)
    described = _descriptions_in(choice)
    shown = describe_choice(values, described)
    return Constraint(spec, parse, shown, labels=labels, descriptions=tuple(described.items()))


def _descriptions_in(choice: Choice[object]) -> dict[str, str]:
    described = {}
    for option, text in zip(choice.options, choice.descriptions, strict=False):
        if not isinstance(text, str | None):
            raise SchemaError(f"The description of {option!r:.60} is no string: {text!r:.60}.")
        if text and text.strip():
            described[label_text(option)] = text
    size = sum(map(len, described.values()))
    limits.check("Choice", size, limits.SCHEMA_CHARACTERS, "characters of descriptions")
    limits.check_encodable("Choice", " ".join(described.values()))
    return described


def _from_grammar(grammar: Grammar) -> Constraint:
    if not isinstance(grammar.text, str):
        raise SchemaError(f"A grammar is a string, not {grammar.text!r:.60}.")
    if grammar.syntax not in (None, "lark", "gbnf"):
        raise SchemaError(f"A grammar's syntax is 'lark' or 'gbnf', not {grammar.syntax!r:.60}.")
    limits.check("grammar", len(grammar.text), limits.GRAMMAR_CHARACTERS, "characters")
    spec = Spec(grammar.syntax or detect_syntax(grammar.text), grammar.text)
    recogniser = validate.Recogniser(load_grammar(spec))
    return Constraint(spec, partial(validate.parse_grammar, recogniser), slow=True)


def _convert_outlines_term(schema: Any) -> object:
    """Convert an Outlines term to one of our constraints. Anything else is returned as it is."""
    # Outlines is not imported here: a caller who has a term has imported it already.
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
