"""What a rewritten schema lets the model write, and what it leaves to validation."""

import enum
import itertools
import random
import re
from datetime import timedelta
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import Base64Bytes, BaseModel, Field, HttpUrl, PositiveInt

from asyncsdk import Grammar, InvalidOutputError, Regex, SchemaError
from asyncsdk.schemas.constraint import constraint_for
from asyncsdk.schemas.json import subschemas
from asyncsdk.schemas.regex import Dialect, restate_pattern
from tests.decoding.harness import admits, closing, compiled, guide_for, walk
from tests.models import BACKENDS

INT, TEXT = {"type": "integer"}, {"type": "string"}
DRAFT3, DRAFT4, DRAFT7 = (f"http://json-schema.org/draft-0{n}/schema#" for n in (3, 4, 7))
Level = enum.IntEnum("Level", ["LOW", "HIGH"])


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"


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
    "unevaluatedProperties alone": ({"unevaluatedProperties": INT}, ['{"a": 1}'], ['{"a": ""}']),
    "unevaluatedItems alone": ({"unevaluatedItems": INT}, ["[1]"], ['[""]']),
    "divisibleBy alone": ({"$schema": DRAFT3, "divisibleBy": 2}, ["4"], ["3"]),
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
    "minProperties, of several": (
        {"properties": {"a": INT, "b": INT, "c": INT}, "minProperties": 2},
        ['{"a": 1, "b": 1}', '{"a": 1, "c": 1}', '{"b": 1, "c": 1}', '{"a": 1, "b": 1, "c": 1}'],
        ["{}", '{"a": 1}', '{"c": 1}'],
    ),
    "minProperties, of more than are listed": (
        {"properties": {"a": INT}, "minProperties": 2},
        ['{"a": 1, "z": 1}'],
        ["{}", '{"a": 1}'],
    ),
    "a barred key does not come back as a further one": (
        {"properties": {"a": False}, "additionalProperties": INT},
        ['{"b": 1}', '{"aa": 1}'],
        ['{"a": 1}', '{"b": 1, "a": 1}'],
    ),
    "dependentRequired, on keys that are not listed": (
        {"dependentRequired": {"a": ["b"]}},
        ['{"c": 1}', '{"a": 1, "b": 1}'],
        ['{"a": 1}'],
    ),
    "oneOf, of enums that overlap": ({"oneOf": [{"enum": [1, 2]}, {"enum": [2, 3]}]}, ["3"], ["2"]),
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
    "a repeat gives characters back": (Grammar('root ::= [a-z]+ "ing"'), ["singing"], ["sin"]),
    "a terminal gives characters back": (Grammar("start: /a+/ /ab/"), ["aab"], ["ab"]),
    "one literal starts another": (Grammar('start: "a" "bc" | "ab" "d"'), ["abc", "abd"], ["ab"]),
    "blanks before a line's end": (
        Grammar('root ::= ("a" ws "\\n")+\nws ::= [ \\n]*'),
        ["a\n", "a \na\n"],
        ["a "],
    ),
    "a branch that never ends": (Grammar('start: "a" x | "b"\nx: "c" x'), ["b"], ["ac"]),
    "a dash beside a set": (TEXT | {"pattern": r"^[\w-.]+$"}, ['"a-."'], ['"!"']),
    "if, on an optional key": (
        {
            "properties": {"kind": {"enum": ["n", "s"]}, "value": INT},
            "if": {"properties": {"kind": {"const": "n"}}, "required": ["kind"]},
            "then": {"required": ["value"]},
        },
        ["{}", '{"kind": "s"}', '{"kind": "n", "value": 1}'],
        ['{"kind": "n"}'],
    ),
    "not, on an optional key": (
        {
            "properties": {"a": {"enum": [1, 2]}},
            "not": {"properties": {"a": {"const": 1}}, "required": ["a"]},
        },
        ["{}", '{"a": 2}'],
        ['{"a": 1}'],
    ),
    "not anything": ({"anyOf": [{"not": {}}, INT]}, ["1"], ['"a"']),
    "a value listed twice": (
        {"items": {"enum": ["a", "b", "a"]}, "uniqueItems": True},
        ['["b", "a"]'],
        ['["a", "a"]'],
    ),
    "any type": ({"$schema": DRAFT3, "type": ["any"]}, ["1"], []),
    "a later draft's keyword": (
        {"$schema": DRAFT7, "prefixItems": [INT], "items": TEXT},
        ['["a"]'],
        ["[1]"],
    ),
    "enum keys": (dict[Level, int], ['{"2": 0}'], ['{"3": 0}']),
    "boolean keys": (dict[bool, int], ['{"true": 0}'], ['{"a": 0}']),
    "float keys": (dict[float, int], ['{"-1.5": 0}'], ['{"a": 0}']),
    "positive keys": (dict[PositiveInt, int], ['{"1": 0}'], ['{"-1": 0}']),
    "a tag with a default": (
        Annotated[Cat | Dog, Field(discriminator="kind")],
        ['{"kind": "dog"}'],
        ["{}"],
    ),
    "a bound on a union": (Annotated[int | float, Field(gt=0)], ["1", "0.5"], ["-1"]),
    "a bounded decimal": (
        Annotated[Decimal, Field(ge=0, le=100, decimal_places=2)],
        ["99.95"],
        ["101", '"101"', "1.234"],
    ),
    "a decimal below one": (
        Annotated[Decimal, Field(max_digits=2, decimal_places=2)],
        ['"0.25"'],
        ['"0"'],
    ),
    "a compiled pattern": (Annotated[str, Field(pattern=re.compile("^a$", re.I))], ['"A"'], ['""']),
    "url schemes": (HttpUrl, ['"https://example.com/a"'], ['"ftp://example.com"']),
    "durations": (timedelta, ['"PT1.5S"', '"-P1D"'], ['"P"']),
    "base64": (Base64Bytes, ['"YQ=="'], ['"YQ"']),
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
        ({"required": ["a"], "unevaluatedProperties": INT}, "unevaluatedProperties", '{"a": 1}'),
        ({"propertyNames": INT}, "propertyNames", "{}"),
        (
            {"required": ["a"], "oneOf": [{"required": ["a"]}, {"minProperties": 2}]},
            "oneOf",
            '{"a": 1}',
        ),
        ({"oneOf": [INT, {"const": 2}]}, "oneOf", "1"),
        ({"oneOf": [INT, {"minLength": 1}]}, "oneOf", '"a"'),
        ({"items": INT, "contains": {"const": 1}}, "contains", "[1]"),
        ({"patternProperties": {"a": INT, "b": INT}}, "patternProperties", '{"a": 1}'),
        ({"patternProperties": {"^(?!x)[a-z]$": INT}}, "patternProperties", '{"a": 1}'),
        ({"items": INT, "maxItems": 2**31 - 1}, "maxItems", "[1]"),
        ({"exclusiveMinimum": 0, "exclusiveMaximum": 1e300}, "exclusiveMaximum", "0.5"),
    ],
)
def test_rule_is_left_to_validation(rule, keyword, text):
    schema = {"properties": {"x": rule}, "required": ["x"]}
    assert compiled(schema).program.unenforced == (("#/properties/x", keyword),)
    assert admits(schema, f'{{"x": {text}}}')
    assert not admits(schema, "{}")


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (Regex("[a-c-]{2}"), "a-", "ad"),
        (Regex("a\nb"), "a\nb", "a\xab"),
        (Regex("[ab]*"), "", "c"),
        ({"const": True}, "true", "True"),
    ],
)
def test_backends_agree(schema, good, bad, backend):
    assert admits(schema, good, backend)
    assert not admits(schema, bad, backend)


@pytest.mark.parametrize("backend", ["llguidance", "xgrammar"])
def test_backends_read_the_same_gbnf(backend):
    schema = Grammar('root ::= start "a"\n  | "b"\nstart ::= | [0-9]')
    assert all(admits(schema, text, backend) for text in ("a", "1a", "b"))


@pytest.mark.parametrize(
    ("schema", "backend"),
    [
        ({"pattern": '^"a"$'}, "xgrammar"),
        ({"properties": {'a"b': INT}}, "outlines"),
        ({"enum": ["a\nb"]}, "lm-format-enforcer"),
    ],
)
def test_a_backend_that_cannot_write_an_escape_says_so(schema, backend):
    with pytest.raises(SchemaError, match="JSON escapes"):
        compiled(schema, backend)


@pytest.mark.parametrize("backend", ["llguidance", "xgrammar"])
def test_closing_writes_as_many_keys_as_are_needed(backend):
    schema = {"properties": dict.fromkeys("abcd", INT), "minProperties": 2}
    guide = guide_for(schema, backend, **closing(16))
    assert len(constraint_for(schema).parse(walk(guide, random.Random(0), 16))) >= 2


def test_a_grammar_that_never_ends_is_refused():
    with pytest.raises(SchemaError, match="no sentence"):
        compiled(Grammar('start: "a" start'))


PATTERNS = st.recursive(
    st.sampled_from(["a", "b", ".", "[^a]", r"\d", r"\W", "[a-b1]", "^", "$", r"\b", r"\."]),
    lambda inner: st.one_of(
        st.builds("{}{}".format, inner, inner),
        st.builds("({}|{})".format, inner, inner),
        st.builds("(?:{}){}".format, inner, st.sampled_from(["*", "+", "?", "{2}", "*?"])),
        st.builds("^(?{}{}){}".format, st.sampled_from("=!"), inner, inner),
    ),
    max_leaves=5,
)
TEXTS = [
    "".join(letters) for size in range(4) for letters in itertools.product("ab1.", repeat=size)
]


@given(PATTERNS, st.booleans())
def test_a_restated_pattern_admits_all_it_did_and_if_exact_no_more(pattern, searching):
    parts, exact, _ = restate_pattern(pattern, Dialect(), searching=searching)
    for text in TEXTS:
        original = bool((re.search if searching else re.fullmatch)(pattern, text))
        restated = all(re.fullmatch(part, text) for part in parts)
        assert restated == original or (restated and not exact), (text, parts)


def test_the_walk_visits_subschemas_and_nothing_that_only_looks_like_one():
    schema = {
        "title": "root",
        "properties": {"items": {"title": "a", "default": {"title": "data"}}, "b": False},
        "items": [{"title": "b"}, True],
        "dependencies": {"a": ["b"], "b": {"title": "c"}},
        "$defs": {"not": {"title": "d", "not": {"title": "e", "$ref": "#"}}},
        "enum": [{"title": "data"}],
    }
    assert [each["title"] for each in subschemas.walk(schema)] == ["root", *"abcde"]
