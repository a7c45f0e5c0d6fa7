"""What a rewritten schema lets the model write, and what it leaves to validation."""

import pytest

from asyncsdk import Grammar, InvalidOutputError, Regex
from asyncsdk.schemas.constraint import constraint_for
from tests.decoding.harness import admits, compiled

INT, TEXT = {"type": "integer"}, {"type": "string"}
DRAFT3, DRAFT4 = (f"http://json-schema.org/draft-0{number}/schema#" for number in (3, 4))

ENFORCED = {
    "allOf keeps every branch's properties": (
        {"allOf": [{"properties": {"a": INT}}, {"properties": {"b": INT}, "required": ["b"]}]},
        ['{"a": 1, "b": 2}', '{"b": 2}'],
        ['{"a": 1}', '{"b": 2, "c": 3}'],
    ),
    "required keys need not be listed": (
        {"properties": {"a": INT}, "required": ["b"]},
        ['{"b": [1]}'],
        ["{}"],
    ),
    "more keys where they are asked for": (
        {"properties": {"a": INT}, "additionalProperties": TEXT},
        ['{"a": 1, "z": "x"}'],
        ['{"z": 1}'],
    ),
    "oneOf by type": ({"oneOf": [INT, TEXT]}, ["1", '"a"'], ["null"]),
    "draft 4": (
        {"$schema": DRAFT4, "items": [{"type": "integer", "minimum": 1, "exclusiveMinimum": True}]},
        ["[2]", "[]"],
        ["[1]"],
    ),
    "draft 4, unnamed": (INT | {"maximum": 3, "exclusiveMaximum": True}, ["2"], ["3"]),
    "draft 3": (
        {"$schema": DRAFT3, "properties": {"a": INT | {"required": True, "divisibleBy": 2}}},
        ['{"a": 4}'],
        ["{}", '{"a": 3}'],
    ),
    "references by id and anchor": (
        {
            "$id": "urn:example:root",
            "prefixItems": [{"$ref": "#it"}, {"$ref": "urn:example:other"}],
            "$defs": {"a": INT | {"$anchor": "it"}, "b": TEXT | {"$id": "urn:example:other"}},
        },
        ['[1, "a"]'],
        ['["a", 1]'],
    ),
    "dependentRequired": (
        {"properties": {"a": INT, "b": INT}, "dependentRequired": {"a": ["b"]}},
        ['{"b": 1}', '{"a": 1, "b": 1}'],
        ['{"a": 1}'],
    ),
    "if, then and else": (
        {
            "properties": {"kind": {"enum": ["n", "s"]}, "value": {}},
            "required": ["kind", "value"],
            "if": {"properties": {"kind": {"const": "n"}}},
            "then": {"properties": {"value": INT}},
            "else": {"properties": {"value": TEXT}},
        },
        ['{"kind": "n", "value": 1}', '{"kind": "s", "value": "x"}'],
        ['{"kind": "n", "value": "x"}', '{"kind": "s", "value": 1}'],
    ),
    "not, on an enum": ({"enum": [1, 2, [3, 4]], "not": {"const": 2}}, ["1", "[3, 4]"], ["2"]),
    "not required": (
        {"properties": {"a": INT, "b": INT}, "not": {"required": ["a"]}},
        ['{"b": 1}'],
        ['{"a": 1}'],
    ),
    "minProperties": (
        {"properties": {"a": INT, "b": INT}, "minProperties": 1},
        ['{"a": 1}', '{"b": 1}', '{"a": 1, "b": 1}'],
        ["{}"],
    ),
    "propertyNames": (
        {"propertyNames": {"pattern": "^x"}, "additionalProperties": INT},
        ['{"xa": 1}'],
        ['{"a": 1}'],
    ),
    "an impossible optional key": (
        {"properties": {"a": INT | {"minimum": 2, "maximum": 1}, "b": INT}},
        ['{"b": 1}'],
        ['{"a": 1}'],
    ),
    "leap years": ({"format": "date"}, ['"2024-02-29"'], ['"2023-02-29"', '"1900-02-29"']),
    "unicode classes": (TEXT | {"pattern": r"^\p{Lu}\w+$"}, ['"Éva"'], ['"éva"']),
    "look-aheads": (Regex(r"(?=.*\d)(?!ab|x$)\w+"), ["a1", "x1"], ["aa", "ab1"]),
    "flags": (Regex(r"(?i)^ab?$"), ["aB", "A"], ["b"]),
    "gbnf escapes": (
        Grammar(r'root ::= "\"" [^"\\/\n]{1,2} ("\\" [\x41-\x43\]])? "/\n"'),
        ['"ab\\B/\n', '"é\\]/\n'],
        ['"abc/\n', '"/\n'],
    ),
    "lark strings": (
        Grammar("start: ESCAPED_STRING\n%import common.ESCAPED_STRING"),
        [r'"a\"b"'],
        ['"a"b"'],
    ),
}


@pytest.mark.parametrize("name", ENFORCED)
def test_rule_is_enforced(name):
    schema, good, bad = ENFORCED[name]
    assert compiled(schema).program.unenforced == ()
    for text in good:
        assert admits(schema, text), text
        constraint_for(schema).parse(text)
    assert not [text for text in bad if admits(schema, text)]
    if isinstance(schema, Regex | Grammar):
        for text in bad:
            with pytest.raises(InvalidOutputError):
                constraint_for(schema).parse(text)


@pytest.mark.parametrize(
    ("rule", "keyword", "text"),
    [
        ({"items": TEXT, "uniqueItems": True}, "uniqueItems", '["a"]'),
        (INT | {"not": {"multipleOf": 3}}, "not", "1"),
        (TEXT | {"pattern": r"^a(?<!b)c$"}, "pattern", '"ac"'),
        (TEXT | {"pattern": r"^(\d)\1$"}, "pattern", '"11"'),
        (TEXT | {"format": "shoe-size"}, "format", '"x"'),
        ({"oneOf": [INT, {"type": "number"}]}, "oneOf", "0.5"),
        ({"items": INT, "contains": {"const": 1}}, "contains", "[1]"),
        ({"patternProperties": {"a": INT, "b": INT}}, "patternProperties", '{"a": 1}'),
    ],
)
def test_rule_is_left_to_validation(rule, keyword, text):
    schema = {"properties": {"x": rule}, "required": ["x"]}
    assert compiled(schema).program.unenforced == (("#/properties/x", keyword),)
    assert admits(schema, f'{{"x": {text}}}')
    assert not admits(schema, "{}")
