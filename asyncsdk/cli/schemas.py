"""The schema that the flags name, and what the commands need to know about it with no client."""

import importlib
import importlib.util
import json
import os
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from asyncsdk import Choice, ConfigError, Grammar, Options, Plan, Regex
from asyncsdk.cli.flags import SchemaFlags
from asyncsdk.cli.reporting import print_notice
from asyncsdk.cli.tables.text import read_text
from asyncsdk.schemas.constraint import Constraint, constraint_for
from asyncsdk.schemas.json import Shape, reachable

# With any of these, an object may have keys that its `properties` do not list.
_KEYWORDS_THAT_ADD_KEYS = (
    *("additionalProperties", "patternProperties", "unevaluatedProperties"),
    *("allOf", "anyOf", "oneOf", "if", "$ref"),
)


def schema_from(flags: SchemaFlags) -> object:
    """Return the checked value for `schema=`, or `None` if no flag gives one."""
    given = [f"--{name}" for name, value in vars(flags).items() if value not in (None, [])]
    if len(given) > 1:
        raise ConfigError(f"{' and '.join(given)} cannot go together.")
    schema: object
    if flags.schema is not None:
        schema = _load_schema(flags.schema)
    elif flags.regex is not None:
        schema = Regex(flags.regex)
    elif flags.choice:
        schema = Choice(flags.choice)
    elif flags.grammar is not None:
        schema = Grammar(read_text(flags.grammar))
    else:
        return None
    constraint_for(schema)  # Raises now for a bad schema, before any model loads.
    return schema


def constraint_of(schema: object) -> Constraint | None:
    return None if schema is None else constraint_for(schema)


def shape_of(schema: object) -> Shape | None:
    return None if schema is None else constraint_for(schema).shape


def is_json(schema: object) -> bool:
    return shape_of(schema) is not None


def holds_quotes(schema: object, field: str | None) -> bool:
    """Whether a field of the result, or with `None` the result, has a quote anywhere in it."""
    shape = shape_of(schema)
    if shape and field is not None:
        shape = shape.properties.get(field)
    return shape is not None and any(each.quoted for each in reachable(shape))


def fixed_keys(schema: Any) -> list[str]:
    """The keys of the result, if it is an object with a fixed set of them. Otherwise empty."""
    if not is_json(schema):
        return []
    document = json.loads(constraint_for(schema).spec.source)
    if not isinstance(schema, Mapping):
        with suppress(Exception):  # Not a type that Pydantic knows, such as an Outlines term.
            document = TypeAdapter(schema).json_schema(mode="serialization")
    root = document
    match str(document.get("$ref")).split("/"):  # A recursive model's root is only a reference.
        case ["#", "$defs" | "definitions" as section, name] if "properties" not in document:
            root = document.get(section, {}).get(name)
    if not isinstance(root, Mapping) or root.get("type") != "object":
        return []
    if any(root.get(keyword, False) is not False for keyword in _KEYWORDS_THAT_ADD_KEYS):
        return []
    return list(dict.fromkeys([*root.get("properties", ()), *root.get("required", ())]))


def plan_for(schema: object, options: Options) -> Plan:
    """Say how a schema would be enforced, as `Client.prepare` does, but with no engine."""
    spec, backend = constraint_for(schema).spec, options.get("backend") or "auto"
    if importlib.util.find_spec("llguidance") is not None:
        from asyncsdk.decoding.offline import plan_without_a_model

        return plan_without_a_model(spec, backend)

    from asyncsdk.schemas.programs import program_for

    print_notice("The backends are not installed, so the schema was rewritten but not compiled.")
    name = "llguidance" if backend == "auto" else backend
    return Plan(name, program_for(spec, name).unenforced)


def _load_schema(name: str) -> object:
    """Read a JSON Schema file, or import `module:Class`."""
    reference = re.fullmatch(r"([\w.]+):([\w.]+)", name)
    if reference is None or os.path.exists(name):
        try:
            schema = json.loads(read_text(Path(name)))
        except (ValueError, RecursionError) as error:
            raise ConfigError(f"{name} is not JSON: {error}") from None
        if not isinstance(schema, dict):
            raise ConfigError(f"{name} is not a JSON Schema: it must hold an object.")
        return schema
    if os.getcwd() not in sys.path:  # Last, so that a local file hides no installed package.
        sys.path.append(os.getcwd())
    try:
        module = importlib.import_module(reference[1].removesuffix(".py"))
        return reduce(getattr, reference[2].split("."), module)
    except Exception as error:
        raise ConfigError(f"{name} cannot be loaded: {type(error).__name__}: {error}") from error
