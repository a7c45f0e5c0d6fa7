import copy
import itertools
import re
from collections.abc import Iterable

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, Field

from asyncsdk import Choice, Grammar, InvalidOutputError, Regex, SchemaError
from asyncsdk.schemas import limits, patterns
from asyncsdk.schemas.constraint import constraint_for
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
        (Regex("a|b"), "a\n"),
        (Choice(["a"]), "A"),
    ],
)
def test_validation_is_strict(schema, text):
    with pytest.raises(InvalidOutputError):
        constraint_for(schema).parse(text)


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
    brief = constraint_for({"properties": {"first": leaf, "last": leaf}}).brief
    assert len(brief) < 200
    assert '"last"' in brief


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
TEXTS = ["".join(it) for size in range(4) for it in itertools.product("ab1.", repeat=size)]


@given(PATTERNS, st.booleans())
def test_a_restated_pattern_admits_all_it_did_and_if_exact_no_more(pattern, searching):
    parts, exact, _ = patterns.portable(pattern, patterns.Dialect(), searching=searching)
    for text in TEXTS:
        original = bool((re.search if searching else re.fullmatch)(pattern, text))
        restated = all(re.fullmatch(part, text) for part in parts)
        assert restated == original or (restated and not exact), (text, parts)
