"""A dict that is no JSON Schema is unwrapped or refused. It never means "any value" in silence."""

import json

import pytest

from asyncsdk import InvalidOutputError, SchemaError
from asyncsdk.cli.schemas import fixed_keys
from asyncsdk.schemas.constraint import constraint_for
from tests.schemas.answers import value_of

LAMP = {"type": "object", "properties": {"lit": {"type": "boolean"}}, "required": ["lit"]}
NAMED = {"name": "lamp", "strict": True, "schema": LAMP}


@pytest.mark.parametrize(
    "wrapper",
    [
        NAMED,
        NAMED | {"description": "A lamp.", "strict": None},
        {"schema": LAMP},
        {"type": "json_schema", "json_schema": NAMED},
        {"type": "json_schema", **NAMED},
        {"type": "json_object", "schema": LAMP},
        {"response_format": {"type": "json_schema", "json_schema": NAMED}},
        {"format": {"type": "json_schema", **NAMED}},
        {"type": "function", "function": {"name": "lamp", "parameters": LAMP}},
        {"name": "lamp", "input_schema": LAMP},
    ],
)
async def test_a_wrapper_stands_for_its_schema(wrapper):
    assert json.loads(constraint_for(wrapper).spec.source) == LAMP
    assert fixed_keys(wrapper) == ["lit"]
    assert await value_of(wrapper, {"lit": True}) == {"lit": True}
    with pytest.raises(InvalidOutputError):
        await value_of(wrapper, '"hello"')


async def test_json_object_is_any_object():
    assert await value_of({"type": "json_object"}, {"a": 1}) == {"a": 1}
    with pytest.raises(InvalidOutputError):
        await value_of({"type": "json_object"}, [1])


@pytest.mark.parametrize(
    ("schema", "advice"),
    [
        ({"lit": {"type": "boolean"}}, '"properties"'),
        ({"lit": "boolean", "watts": "integer"}, '"properties"'),
        ({"description": "A lamp.", "colour": {"enum": ["red"]}}, '"properties"'),
        ({"items": {"type": "array"}, "total": {"type": "number"}}, '"properties"'),
        ({"type": {"type": "string"}, "age": {"type": ["integer", "null"]}}, '"properties"'),
        ({"name": {"type": "string"}, "schema": {"type": "string"}}, '"properties"'),
        ({"name": "lamp", "schema": {"lit": {"type": "boolean"}}}, '"properties"'),
        ({"id": {"type": "integer"}}, '"properties"'),
        ({"name": "str", "age": "int"}, '"properties"'),
        ({"tags": ["string"]}, '"properties"'),
        ({"person": {"name": {"type": "string"}}}, '"properties"'),
        ({"name": {"type": "string"}, "required": ["name"]}, '"properties"'),
        ({"function": {"type": "string"}}, '"properties"'),
        ({"format": {"type": "string"}}, "format"),
        ({"name": "lamp", "schema": json.dumps(LAMP)}, "as a dict"),
        ({"type": "json_schema", "json_schema": {"name": "lamp"}}, "holds no JSON Schema"),
        ({"name": "lamp", "strict": True}, "holds no JSON Schema"),
        (NAMED | {"version": 2}, "Pass the schema itself"),
        ({"type": "text"}, "schema=None"),
    ],
    ids=str,
)
def test_a_dict_that_would_allow_anything_is_refused(schema, advice):
    with pytest.raises(SchemaError, match=advice):
        constraint_for(schema)


@pytest.mark.parametrize(
    "schema",
    [
        {},
        {"title": "string", "default": {"type": "string"}},
        {"name": "anything", "x-meta": {"type": "string"}, "links": {"self": "/"}},
        {"$defs": {"type": {"type": "string"}}},
        {"items": {"type": "string"}},
        {"items": {"type": "string"}, "example": "string"},
        {"additionalProperties": {"type": "string"}, "widget": {"type": "string"}},
        {"not": {"type": "null"}, "label": "number"},
        {"properties": {"a": {"type": "string"}}, "required": ["a"], "widget": "string"},
        {"type": "object", "widget": {"type": "string"}},
        {"properties": {"a": {"type": "string"}}, "widget": {"type": "string"}},
        LAMP | {"name": "lamp", "strict": True, "schema": {"type": "string"}},
    ],
    ids=str,
)
def test_a_real_schema_is_left_alone(schema):
    assert json.loads(constraint_for(schema).spec.source) == schema
