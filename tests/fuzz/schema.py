"""What a rewritten JSON Schema lets through is valid, unless the plan lists an unenforced rule.

Validation also agrees with stock jsonschema, and the partial views with validation.
"""

import json
import random
from contextlib import suppress

import jsonschema

from asyncsdk import ConfigError, InvalidOutputError, SchemaError
from asyncsdk.schemas.constraint import constraint_for
from asyncsdk.schemas.features import BACKEND_FEATURES
from asyncsdk.schemas.json import BROKEN_SCHEMA_ERRORS
from asyncsdk.schemas.json.subschemas import TYPES
from asyncsdk.schemas.partial.parser import PartialParser
from asyncsdk.schemas.programs import program_for
from tests.fuzz.inputs import Dice, noise

SEEDS = noise(40, 60)
WORDS = ()

_NAMES = ("a", "b", "c")
_NUMBERS = (0, 1, 2, 3, -1, 0.5, 2.0, 10**30, 1e308)
_SCALARS = (None, True, False, "", "a", "b", "ab", "2024-02-29", *_NUMBERS[:7])
_PATTERNS = ("^a", "b$", "^[ab]{2}$", "^(?!a)", "")
_DRAFTS = ("draft-03", "draft-04", "draft-07", "draft/2019-09")
_KEYWORDS = {
    "type": "type type type",
    "map": "properties properties patternProperties dependentSchemas dependencies",
    "names": "required required",
    "list": "allOf anyOf oneOf prefixItems items",
    "schema": "items not if then else contains propertyNames additionalProperties additionalItems "
    "unevaluatedItems unevaluatedProperties extends",
    "size": "minItems maxItems minLength maxLength minProperties maxProperties minContains",
    "number": "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf divisibleBy",
    "flag": "uniqueItems exclusiveMinimum required nullable",
    "value": "const",
    **{name: name for name in ("enum", "pattern", "format", "$ref", "dependentRequired")},
}
_KINDS = [(name, kind) for kind, names in _KEYWORDS.items() for name in names.split()]


def check(data):
    dice = Dice(data)
    backend = dice.pick(["llguidance", *BACKEND_FEATURES])
    schema = some_schema(dice)
    try:
        constraint = constraint_for(schema)
        program = program_for(constraint.spec, backend)
    except SchemaError:
        return
    lowered = json.loads(program.text)
    judge = jsonschema.Draft202012Validator(lowered)
    stock = None
    stock_ignores = any(word in json.dumps(schema) for word in ("dependencies", "nullable"))
    if constraint.structure.document.draft == 2020 and not stock_ignores:
        formats = jsonschema.Draft202012Validator.FORMAT_CHECKER
        stock = jsonschema.Draft202012Validator(schema, format_checker=formats)
    rng = random.Random(data)
    for _ in range(12):
        value = _near(lowered, lowered, rng, 5)
        text = json.dumps(value)
        try:
            valid = constraint.parse(text) == value
        except InvalidOutputError as error:
            if error.errors[0]["type"] in ("too_complex", "unchecked"):
                return  # A reference leads to itself, or to a part that is broken.
            valid = False
        with suppress(RecursionError, *BROKEN_SCHEMA_ERRORS):
            assert stock is None or stock.is_valid(value) == valid, (schema, text)
            admitted = judge.is_valid(value)
            assert valid or program.unenforced or not admitted, (schema, lowered, text)
        parser = PartialParser(constraint.structure.root)
        parser.feed(text + " ")
        assert parser.snapshot().data == value
        if valid and isinstance(value, list):
            with suppress(ConfigError):
                elements = constraint.structure.elements(None)
                assert [
                    elements.parse(n, json.dumps(item)) for n, item in enumerate(value)
                ] == value


def some_schema(dice):
    draft = dice.pick([None] * 8 + list(_DRAFTS))
    schema = {"$schema": f"http://json-schema.org/{draft}/schema#"} if draft else {}
    return schema | _keywords(dice, 3, least=1) | {"$defs": {"d": _schema(dice, 2)}}


def _schema(dice, depth):
    return dice.pick([True, False]) if dice.below(16) == 15 else _keywords(dice, depth)


def _keywords(dice, depth, least=0):
    def inner():
        return _schema(dice, depth - 1)

    def names():
        return list(dict.fromkeys(dice.some(lambda: dice.pick(_NAMES), 3, least=1)))

    makers = {
        "type": lambda: dice.pick([*TYPES, ["integer", "string"], ["object", "null"]]),
        "map": lambda: {name: inner() for name in names()},
        "names": names,
        "list": lambda: dice.some(inner, 3, least=1),
        "schema": inner,
        "size": lambda: dice.below(4),
        "number": lambda: dice.pick(_NUMBERS),
        "flag": lambda: True,
        "value": lambda: some_value(dice, 1),
        "enum": lambda: dice.some(lambda: some_value(dice, 1), 3, least=1),
        "pattern": lambda: dice.pick(_PATTERNS),
        "format": lambda: dice.pick(["date", "other"]),
        "$ref": lambda: dice.pick(["#/$defs/d", "#"]),
        "dependentRequired": lambda: {dice.pick(_NAMES): names()},
    }
    chosen = dice.some(lambda: dice.pick(_KINDS), 4 if depth else 0, least)
    # Now and then a keyword gets any value, which a draft does not check under `$defs`.
    return {name: makers["value" if dice.below(32) == 31 else kind]() for name, kind in chosen}


def some_value(dice, depth):
    kind = dice.below(6 if depth else 1)
    if kind < 4:
        return dice.pick(_SCALARS)
    items = dice.some(lambda: some_value(dice, depth - 1), 3)
    return items if kind == 4 else dict(zip(_NAMES, items, strict=False))


def _near(schema, root, rng, depth):
    """A value that is likely to fit a lowered schema."""
    if not isinstance(schema, dict) or not schema or not depth:
        return some_value(Dice(rng.randbytes(9)), 1)
    if "$ref" in schema:
        return _near(root["$defs"][schema["$ref"].rpartition("/")[2]], root, rng, depth - 1)
    if "anyOf" in schema:
        return _near(rng.choice(schema["anyOf"]), root, rng, depth)
    if "enum" in schema:
        return rng.choice(schema["enum"])
    if schema.get("type") == "array":
        least = schema.get("minItems", 0)
        size = rng.randint(least, max(least, schema.get("maxItems", 3)))
        rules = [*schema.get("prefixItems", ()), *[schema["items"]] * size][:size]
        return [_near(rule, root, rng, depth - 1) for rule in rules]
    if schema.get("type") == "object":
        others = [schema.get("additionalProperties"), *schema.get("patternProperties", {}).values()]
        rules = {name: other for other in others if other is not False for name in _NAMES}
        rules |= schema.get("properties", {})
        names = [name for name in rules if name in schema.get("required", ()) or rng.random() < 0.5]
        return {name: _near(rules[name], root, rng, depth - 1) for name in names}
    kinds = {"string": (str,), "integer": (int,), "number": (int, float), "boolean": (bool,)}
    return rng.choice(
        [value for value in _SCALARS if type(value) in kinds.get(schema.get("type"), ())] or [None]
    )
