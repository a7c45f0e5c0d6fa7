"""Checks OpenAI-shaped tool definitions and `tool_choice`, for the client and the server alike."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from asyncsdk.errors import ConfigError
from asyncsdk.types import ToolUse

MAX_TOOLS = 256
_NAME = re.compile(r"[\w.-]{1,128}", re.ASCII)


def checked_definition(given: object) -> dict[str, Any]:
    """Return a definition in the shape of Chat Completions. It may lack the outer wrapper."""
    function = given.get("function", given) if isinstance(given, Mapping) else None
    if not isinstance(given, Mapping) or not isinstance(function, Mapping):
        raise ConfigError(f"A tool is a function or an OpenAI-shaped dict, not {given!r:.60}.")
    if (kind := given.get("type", "function")) != "function":
        raise ConfigError(f"A tool's type must be 'function', not {kind!r:.60}.")
    name = function.get("name")
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise ConfigError(
            f"A tool's name is 1 to 128 ASCII letters, digits, '_', '.' or '-', not {name!r:.60}."
        )
    if "input_schema" in function:
        raise ConfigError(f"The tool {name!r} has an 'input_schema'. Call it 'parameters'.")
    parameters = function.get("parameters") or {"type": "object", "properties": {}}
    if not isinstance(parameters, Mapping) or parameters.get("type", "object") != "object":
        raise ConfigError(f"The parameters of {name!r} must be a JSON Schema of the type 'object'.")
    if not parameters.keys() & {"type", "properties", "$ref", "allOf", "anyOf", "oneOf"}:
        raise ConfigError(
            f"The parameters of {name!r} are no JSON Schema: list them in 'properties'."
        )
    described = {"name": name, "description": str(function.get("description") or "")}
    schema = {"type": "object", **parameters}
    return {"type": "function", "function": {**described, "parameters": schema}}


def check_tool_count(tools: Sequence[object]) -> None:
    if len(tools) > MAX_TOOLS:
        raise ConfigError(f"There are {len(tools):,} tools; the limit is {MAX_TOOLS}.")


def tool_use(definitions: Sequence[object], choice: object, *, several: bool = True) -> ToolUse:
    """`choice` is "auto", "required", "none", a tool's name, or one of OpenAI's objects."""
    check_tool_count(definitions)
    checked = tuple(map(checked_definition, definitions))
    names = [definition["function"]["name"] for definition in checked]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ConfigError(f"Two tools have the name {repeated[0]!r}.")
    match choice:
        case "none":
            return ToolUse(())
        case "auto":
            return ToolUse(checked, several=several)
        case "required" if checked:
            return ToolUse(checked, required=True, several=several)
        case {"type": "allowed_tools", **fields}:
            # Chat Completions nests the fields, and Responses does not.
            match fields.get("allowed_tools", fields):
                case {"mode": "auto" | "required" as mode, "tools": list(allowed)} if allowed:
                    only = tuple(map(_name_in, allowed))
                    if set(only) <= set(names):
                        return ToolUse(checked, mode == "required", only, several)
        case _ if _name_in(choice) in names:
            return ToolUse(checked, required=True, only=(_name_in(choice),), several=False)
    raise ConfigError(
        f"`tool_choice` is {choice!r:.80}. It must be 'auto', 'required', 'none' or one of the "
        f"tools' names: {names!r:.200}."
    )


def _name_in(choice: object) -> str:
    match choice:
        case str(name) | {"function": {"name": str(name)}} | {"name": str(name)}:
            return name
    return ""
