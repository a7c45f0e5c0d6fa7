import copy
import itertools
import json
import re
from collections.abc import Iterable
from typing import Annotated

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import AliasChoices, AliasPath, BaseModel, ConfigDict, Field, StringConstraints

from asyncsdk import Choice, Grammar, InvalidOutputError, Regex, SchemaError
from asyncsdk.schemas import limits
from asyncsdk.schemas.constraint import constraint_for
from asyncsdk.schemas.regex import Dialect, restate_pattern
from tests.fuzz.inputs import accepts
from tests.hard_types import Ticket


def nested(depth):
    schema = {}
    for _ in range(depth):
        schema = {"items": schema}
    return schema


def containing_itself():
    schema = {}
    schema["items"] = schema
    return schema


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ("a string", "is not a schema"),
        (["a", "b"], "Choice"),
        (type("Opaque", (), {}), "has no JSON Schema"),
        (Iterable[int], "Use a list"),
        ({"type": "strung"}, "broken at #/type"),
        ({"enum": [{1, 2}]}, "not JSON"),
        ({"pattern": "("}, "pattern at #"),
        ({"$ref": "https://schemas.invalid/a.json"}, "never fetched"),
        ({"items": {"$ref": "#/$defs/missing"}}, "at #/items"),
        ({"type": "integer", "minimum": 2, "maximum": 1}, "No value"),
        ({"properties": {"a": {"$ref": "#"}}, "required": ["a"]}, "No value"),
        ({"$ref": "#/parts/a", "parts": {"a": {"type": 5}}}, "part of the schema is broken"),
        ({"$id": "x://[", "items": {"$id": "b"}}, "part of the schema is broken"),
        ({"$schema": "http://json-schema.org/draft-03/schema#", "items": 1}, "broken at #/items"),
        ({"properties": {"a": {}}, "additionalProperties": False, "minProperties": 2}, "No value"),
        (Grammar("start: /a*/"), "can match empty text"),
        (Grammar("start: A\nA: /(/"), "broken"),
        (Grammar('begin: "a"'), "no `start`"),
        ({"minItems": 10**9}, "too large"),
        (Grammar(r"root ::= [\w]"), "no escape"),
        (nested(200), "nested too deeply"),
        (containing_itself(), "nested too deeply"),
        ({"description": "x" * limits.SCHEMA_CHARACTERS}, "too large"),
        (Regex("("), "broken"),
        (Regex("((a{999}){999}){999}"), "too large"),
        (Choice([]), "at least one"),
        (Choice([1]), "strings or Enum"),
        (Choice(map(str, range(limits.CHOICES + 1))), "too large"),
        (Grammar("start: missing"), "broken"),
        (Grammar("start: A\n%import .secrets.A"), "only Lark's own"),
        (Grammar('rule ::= "a"'), "no `root`"),
        (Grammar("root ::= missing"), "does not define"),
        (Grammar('root ::= "a"', syntax="lark"), "lark grammar is broken"),
        (Grammar("x" * (limits.GRAMMAR_CHARACTERS + 1)), "too large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unusable_constraints_are_refused(schema, message):
    with pytest.raises(SchemaError, match=message):
        constraint_for(schema)


def test_neither_classes_nor_dicts_are_altered():
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "properties": {"a": {}}}
    before = copy.deepcopy((schema, Ticket.model_json_schema()))
    constraint_for(schema), constraint_for(Ticket)
    assert (schema, Ticket.model_json_schema()) == before


def test_a_dict_that_changes_is_read_again():
    schema = {"type": "integer"}
    assert constraint_for(schema).parse("1") == 1
    schema["minimum"] = 2
    with pytest.raises(InvalidOutputError, match="minimum of 2"):
        constraint_for(schema).parse("1")


@pytest.mark.parametrize(
    ("schema", "text"),
    [
        ({"format": "date-time"}, '"2025-02-30T00:00:00Z"'),
        ({"format": "uri"}, '"not a uri"'),
        ({"type": "number"}, "1e999"),
        (float, "1e309"),
        ({"$ref": "#/parts/a", "parts": {"a": {"minLength": "3"}}}, '"a"'),
        ({"type": "number"}, "NaN"),
        ({"multipleOf": 0.01}, "19.995"),
        ({"multipleOf": 0.3}, "1e17"),
        ({"uniqueItems": True}, '[{"a": [1]}, true, {"a": [1.0]}]'),
        ({"uniqueItems": True}, "[[1], [true], [1]]"),
        (Regex("a|b"), "a\n"),
        (Choice(["a"]), "A"),
    ],
)
def test_validation_is_strict(schema, text):
    with pytest.raises(InvalidOutputError):
        constraint_for(schema).parse(text)


@pytest.mark.parametrize(
    ("schema", "text"),
    [
        ({"multipleOf": 0.01}, "19.99"),
        ({"multipleOf": 0.1}, "-0.3"),
        ({"multipleOf": 2**-40}, "3"),
        ({"multipleOf": 1e-300}, "1e300"),
        ({"$schema": "http://json-schema.org/draft-03/schema#", "divisibleBy": 0.01}, "19.99"),
        ({"uniqueItems": True}, '[1, true, [1], [true], "1", {}, [], ["boolean", true]]'),
    ],
)
def test_validation_is_exact(schema, text):
    assert constraint_for(schema).parse(text) == json.loads(text)


@pytest.mark.parametrize(
    "rules",
    [
        {"allOf": [{"patternProperties": {"^a": {}}}], "properties": {"b": {}}},
        {"anyOf": [{"properties": {"a": {"const": 1}}}, {"properties": {"b": {}}}]},
        {"$ref": "#/$defs/a", "$defs": {"a": {"properties": {"a": {}}}}},
        {"if": {"required": ["a"]}, "then": {"additionalProperties": {}}, "else": {}},
        {"dependentSchemas": {"a": {"unevaluatedProperties": {"const": 1}}}},
    ],
)
@pytest.mark.parametrize("others", [False, {"const": 2}])
def test_unevaluated_keys_are_those_that_jsonschema_finds(rules, others):
    schema = rules | {"unevaluatedProperties": others}
    for a, b in itertools.product([{}, {"a": 1}, {"a": 2}], [{}, {"b": 1}, {"b": 2}]):
        valid = jsonschema.Draft202012Validator(schema).is_valid(a | b)
        assert accepts(constraint_for(schema), json.dumps(a | b)) == valid


class Person(BaseModel):
    first: str = Field(validation_alias=AliasPath("names", 0))
    last: str = Field("", validation_alias=AliasChoices(AliasPath("names", 1)))
    age: int = Field(validation_alias="years")


def test_a_field_with_an_alias_path_goes_by_its_name():
    constraint = constraint_for(list[Person])
    assert '{"first": "...", "last": "...", "years": integer}' in constraint.schema_prompt
    text = '{"first": "A", "last": "B", "years": 3}'
    expected = Person(names=["A", "B"], years=3)
    assert constraint.parse(f"[{text}]") == [expected]
    assert constraint.structure.elements(None).parse(0, text) == expected


class Code(BaseModel):
    model_config = ConfigDict(regex_engine="python-re")
    text: Annotated[str, StringConstraints(pattern="A(?!B)", to_lower=True, strip_whitespace=True)]
    more: list["Code"] = []


@pytest.mark.parametrize("text", ["A", " xAC ", "a", "AB"])
def test_a_time_limit_does_not_change_what_pydantic_makes_of_a_pattern(text):
    data = json.dumps({"text": "A", "more": [{"text": text}]})
    try:
        expected = Code.model_validate_json(data)
    except ValueError:
        assert not accepts(constraint_for(Code), data)
    else:
        assert constraint_for(Code).parse(data) == expected


def test_a_text_outside_a_grammar_is_told_where_it_went_wrong():
    with pytest.raises(InvalidOutputError, match=r"line 2, column 2, found 'x' but expected .b."):
        constraint_for(Grammar(r'start: ("a" "b" "\n")+')).parse("ab\nax")


@pytest.mark.parametrize("keyword", ["type", "enum", "properties", "patternProperties", "pattern"])
def test_partial_views_pass_over_a_broken_part_that_no_draft_checks(keyword):
    schema = {"then": {"$ref": "#/parts/a"}, "parts": {"a": {keyword: 1}}}
    assert not constraint_for(schema).structure.root.child("a").hides_string("")


SLOW = r"^(a|aa)+\1$"
ALMOST = "a" * 200 + "!"


class Backtracking(BaseModel):
    model_config = ConfigDict(regex_engine="python-re")
    text: str = Field(pattern=SLOW)


@pytest.mark.parametrize(
    ("schema", "text"),
    [
        (Regex(SLOW), ALMOST),
        ({"pattern": SLOW}, f'"{ALMOST}"'),
        ({"additionalProperties": False, "patternProperties": {SLOW: {}}}, f'{{"{ALMOST}": 1}}'),
        (Backtracking, f'{{"text": "{ALMOST}"}}'),
        (Grammar(f"start: /{SLOW}/"), ALMOST),
    ],
    ids=["regex", "pattern", "keys", "pydantic", "grammar"],
)
def test_patterns_are_matched_under_a_time_limit(schema, text, monkeypatch):
    monkeypatch.setattr(limits, "MATCH_SECONDS", 0.05)
    with pytest.raises(InvalidOutputError, match="time limit"):
        constraint_for(schema).parse(text)


def test_a_large_schema_is_shown_in_brief():
    leaf = {"properties": {f"field{n}": {"description": "word " * 20} for n in range(100)}}
    prompt = constraint_for({"properties": {"first": leaf, "last": leaf}}).schema_prompt
    assert len(prompt) < 200
    assert '"last"' in prompt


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
