"""What a constraint accepts as a finished output."""

import copy
import itertools
import json
from typing import Annotated

import jsonschema
import pytest
from pydantic import AliasChoices, AliasPath, BaseModel, ConfigDict, Field, StringConstraints

from asyncsdk import Choice, Grammar, InvalidOutputError, Regex
from asyncsdk.schemas.constraint import constraint_for
from tests.fuzz.inputs import accepts
from tests.hard_types import Ticket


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
