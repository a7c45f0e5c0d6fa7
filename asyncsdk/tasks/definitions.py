"""Builds a call's toolbox. Equal tools get equal definitions, whatever wrote their schemas."""

import copy
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from referencing.jsonschema import DRAFT202012

from asyncsdk.calls.tools import Toolbox
from asyncsdk.errors import SchemaError
from asyncsdk.protocol.tool_definitions import checked_definition, tool_use
from asyncsdk.schemas.constraint import Constraint, constraint_for
from asyncsdk.schemas.source import single_spaced
from asyncsdk.support.threads import take_turns
from asyncsdk.tasks.signatures import describe_function, name_of
from asyncsdk.types.tools import Tool

# The order of most published definitions, and so of those that models were trained on.
_PLACES = {"type": -2, "description": -1, "default": 1, "$defs": 2}


def toolbox_for(tools: Sequence[Tool], choice: object) -> Toolbox:
    """This blocks."""
    definitions: list[Mapping[str, Any]] = []
    constraints: dict[str, Constraint] = {}
    for tool in tools:
        take_turns()
        function = checked_definition({"name": name_of(tool)} if callable(tool) else tool)
        function = function["function"]
        name = function["name"]
        try:
            if callable(tool):
                function, constraints[name] = describe_function(tool)
                parameters = copy.deepcopy(function["parameters"])
            else:
                constraints[name] = constraint_for(function["parameters"])
                parameters = json.loads(constraints[name].spec.source)
        except SchemaError as error:
            raise SchemaError(f"In the tool {name!r}: {error}", **vars(error)) from error
        _tidy(parameters, name)
        description = single_spaced(function["description"])
        definitions.append({"name": name, "description": description, "parameters": parameters})
    return Toolbox(tool_use(definitions, choice), constraints)


def _tidy(parameters: dict[str, Any], tool: str) -> None:
    """Take out what tells the model nothing, and put the rest in one order. No rule changes."""
    _drop_title(parameters, tool)
    if "properties" in parameters and parameters.get("additionalProperties") is False:
        del parameters["additionalProperties"]  # The mask allows no other key anyway.
    if isinstance(parameters.get("$defs"), dict):
        parameters["$defs"] = dict(sorted(parameters["$defs"].items()))
    pending: list[Any] = [parameters]
    for schema in (each for each in pending if isinstance(each, dict)):
        if isinstance(schema.get("description"), str):
            schema["description"] = single_spaced(schema["description"])
        for keyword in sorted(schema, key=lambda keyword: (_PLACES.get(keyword, 0), keyword)):
            schema[keyword] = schema.pop(keyword)
        with suppress(AttributeError, TypeError):  # To an older draft, such a keyword is any data.
            pending += DRAFT202012.subresources_of(schema)
            for keyword in ("properties", "$defs"):
                for name, part in schema.get(keyword, {}).items():
                    _drop_title(part, name)


def _drop_title(schema: object, name: str) -> None:
    """Pydantic gives `order_id` the title "Order Id"."""
    if isinstance(schema, dict) and _letters(str(schema.get("title"))) == _letters(name):
        schema.pop("title", None)


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.lower()))
