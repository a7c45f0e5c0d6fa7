"""Turns a Python function into a tool: a definition for the model, and a type for its arguments."""

import inspect
import json
from functools import partial
from typing import Annotated, Any, NotRequired, cast
from weakref import WeakKeyDictionary

import docstring_parser
from pydantic import ConfigDict, Field, with_config
from pydantic.fields import FieldInfo
from typing_extensions import TypedDict

from asyncsdk.errors import ConfigError
from asyncsdk.schemas.constraint import Constraint, constraint_for
from asyncsdk.types.tools import Function

_described: WeakKeyDictionary[Function, tuple[dict[str, Any], Constraint]] = WeakKeyDictionary()


def describe_function(function: Function) -> tuple[dict[str, Any], Constraint]:
    """Return the function's definition, and the constraint of its arguments. This blocks."""
    if not inspect.isfunction(function):  # Others may not be hashable, or not last.
        return _describe(function)
    if function not in _described:
        _described[function] = _describe(function)
    return _described[function]


def name_of(function: Function) -> str:
    target = _target(function)
    return getattr(target, "__name__", type(target).__name__)


def _describe(function: Function) -> tuple[dict[str, Any], Constraint]:
    docstring = docstring_parser.parse(inspect.getdoc(_target(function)) or "")
    notes = {parameter.arg_name: parameter.description for parameter in docstring.params}
    fields = {
        parameter.name: _field(parameter, notes.get(parameter.name))
        for parameter in _parameters(function)
    }
    arguments = cast(Any, TypedDict)(name_of(function), fields)
    constraint = constraint_for(with_config(ConfigDict(extra="forbid"))(arguments))
    parameters = json.loads(constraint.spec.source)
    for part in (parameters, *parameters["properties"].values()):
        part.pop("title", None)  # It only repeats a name.
    del parameters["additionalProperties"]
    description = " ".join((docstring.description or "").split())
    definition = {"name": name_of(function), "description": description, "parameters": parameters}
    return definition, constraint


def _parameters(function: Function) -> list[inspect.Parameter]:
    """Return those that the model fills in. What a `partial` has bound is not the model's."""
    try:
        signature = inspect.signature(function, eval_str=True)
    except (NameError, ValueError, TypeError) as error:
        message = f"The signature of the tool {name_of(function)!r} cannot be read: {error}"
        raise ConfigError(message) from error
    bound = function.keywords if isinstance(function, partial) else {}
    for parameter in signature.parameters.values():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise ConfigError(
                f"The tool {name_of(function)!r} takes {parameter}. Give each argument a name."
            )
    return [parameter for parameter in signature.parameters.values() if parameter.name not in bound]


def _field(parameter: inspect.Parameter, note: str | None) -> Any:
    kind: Any = Any if parameter.annotation is parameter.empty else parameter.annotation
    if note:
        kind = Annotated[kind, Field(description=" ".join(note.split()))]
    if isinstance(parameter.default, FieldInfo):
        return Annotated[kind, parameter.default]
    return kind if parameter.default is parameter.empty else NotRequired[kind]


def _target(function: Function) -> Function:
    return function.func if isinstance(function, partial) else function
