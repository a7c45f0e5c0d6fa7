"""Turns functions and definitions into a toolbox: what the model sees, and what validates it.

Equal tools get equal definitions, whatever wrote their schemas.
"""

import copy
import inspect
import json
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, NotRequired, Union, cast, get_args, get_origin, get_type_hints
from weakref import WeakKeyDictionary

from pydantic import ConfigDict, Field, TypeAdapter, with_config
from pydantic.fields import FieldInfo
from referencing.jsonschema import DRAFT202012
from typing_extensions import TypedDict

from asyncsdk.calls.tools import Toolbox
from asyncsdk.errors import ConfigError, SchemaError
from asyncsdk.protocol.tool_definitions import checked_definition, tool_use
from asyncsdk.schemas.constraint import Constraint, constraint_for
from asyncsdk.schemas.json.pydantic_types import json_schema_with_defaults
from asyncsdk.schemas.source import single_spaced
from asyncsdk.support.threads import take_turns
from asyncsdk.tasks.tools.docstrings import Docstring, read_docstring
from asyncsdk.types.tools import Function, Tool

# The order of most published definitions, and so of those that models were trained on.
_PLACES = {"type": -2, "description": -1, "default": 1, "$defs": 2}

_described: WeakKeyDictionary[Function, tuple[dict[str, Any], Constraint]] = WeakKeyDictionary()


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
    return Toolbox(**vars(tool_use(definitions, choice)), constraints=constraints)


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


def describe_function(function: Function) -> tuple[dict[str, Any], Constraint]:
    """Return the function's definition, and the constraint of its arguments. This blocks."""
    if not inspect.isfunction(function):  # Others may not be hashable, or not last.
        return _describe(function)
    if function not in _described:
        _described[function] = _describe(function)
    return _described[function]


def name_of(function: Function) -> str:
    while isinstance(function, partial) and not hasattr(function, "__name__"):
        function = function.func
    return getattr(function, "__name__", type(function).__name__)


def open_signature(function: Function) -> inspect.Signature:
    """Return the parameters that the model fills in. What a `partial` has bound is not among them.

    `inspect.signature` would give those back to a partial that has been through `update_wrapper`.
    """
    inner = inspect.unwrap(function, stop=_decides_its_signature)
    if not isinstance(inner, partial):
        return _signature(inner)

    def stand_in() -> None: ...

    vars(stand_in)["__signature__"] = open_signature(inner.func)
    signature = _signature(partial(stand_in, *inner.args, **inner.keywords))
    unbound = [each for each in signature.parameters.values() if each.name not in inner.keywords]
    return signature.replace(parameters=unbound)


def _decides_its_signature(function: Function) -> bool:
    is_bound = isinstance(function, partial) or inspect.ismethod(function)
    return is_bound or hasattr(function, "__signature__")


def _signature(function: Function) -> inspect.Signature:
    if sys.version_info >= (3, 14):  # It would evaluate every annotation.
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


def _describe(function: Function) -> tuple[dict[str, Any], Constraint]:
    name = name_of(function)
    try:
        parameters = open_signature(function).parameters.values()
        types = _types(function, {each.name: each.annotation for each in parameters})
    except Exception as error:  # An annotation may be any expression.
        raise ConfigError(f"The signature of the tool {name!r} cannot be read: {error}") from error
    docstring = _docstring(function, types)
    validated, shown = {}, {}
    for parameter in parameters:
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise ConfigError(f"The tool {name!r} takes {parameter}. Give each argument a name.")
        kind, default = types[parameter.name], parameter.default
        notes = [docstring.notes.get(parameter.name, ""), *_notes_in(kind)]
        if note := " ".join(dict.fromkeys(map(str.strip, notes))).strip():
            kind = Annotated[kind, Field(description=note)]
        if isinstance(default, FieldInfo):
            validated[parameter.name] = shown[parameter.name] = Annotated[kind, default]
        elif default is parameter.empty:
            validated[parameter.name] = shown[parameter.name] = kind
        else:  # The function applies its default itself, so validation need not copy it.
            validated[parameter.name] = NotRequired[kind]
            only_default = cast(Any, Field)(default, default_factory=None)
            shown[parameter.name] = Annotated[kind, only_default]
    constraint = constraint_for(_arguments_type(name, validated))
    schema = json_schema_with_defaults(TypeAdapter(_arguments_type(name, shown)))
    description = " ".join(docstring.paragraphs)
    return {"name": name, "description": description, "parameters": schema}, constraint


def _arguments_type(name: str, fields: dict[str, Any]) -> Any:
    return with_config(ConfigDict(extra="forbid"))(cast(Any, TypedDict)(name, fields))


def _types(function: Function, annotations: dict[str, Any]) -> dict[str, Any]:
    """Evaluate these annotations and no others, which may name what only a type checker imports."""
    layers = list(_layers(function))
    definition = layers[-1]
    names = getattr(definition, "__globals__", None)
    if names is None:
        names = getattr(sys.modules.get(getattr(definition, "__module__", "")), "__dict__", {})
    # A method's annotation may name a class inside its own.
    owners = (getattr(layer, "__self__", layer) for layer in layers)
    classes = (owner if inspect.isclass(owner) else type(owner) for owner in owners)
    inner = {
        name: member
        for kind in classes
        for name, member in inspect.getmembers_static(kind, inspect.isclass)
    }
    given = {name: Any if x is inspect.Parameter.empty else x for name, x in annotations.items()}
    return get_type_hints(SimpleNamespace(__annotations__=given), names, inner, include_extras=True)


def _notes_in(kind: Any) -> Iterator[str]:
    """Yield the notes of `Annotated[str, "a note"]`, also where it may be `None`."""
    if get_origin(kind) is Annotated:
        kind, *metadata = get_args(kind)
        notes = (each.description if isinstance(each, FieldInfo) else each for each in metadata)
        yield from (note for note in notes if isinstance(note, str))
    if get_origin(kind) in (Union, UnionType):
        for part in get_args(kind):
            yield from _notes_in(part)


def _docstring(function: Function, parameters: Collection[str]) -> Docstring:
    """Take the outermost. A callable object has both its class's and that of its `__call__`."""
    texts: list[str] = []
    for layer in _layers(function):
        if (text := _written_docstring(layer)) and text not in texts:
            texts.append(text)
            if not _is_callable_object(layer):
                break
    return read_docstring("\n\n".join(texts), parameters)


def _written_docstring(layer: Function) -> str:
    """Leave out what Python supplies. A dataclass's would show its fields' defaults."""
    kind = layer if inspect.isclass(layer) else type(layer)
    text = inspect.getdoc(layer) if inspect.isroutine(layer) else layer.__doc__
    if not text or text in (partial.__doc__, type.__call__.__doc__):
        return ""
    return "" if text.startswith(f"{kind.__name__}(") else inspect.cleandoc(text)


def _layers(function: Function) -> Iterator[Function]:
    """Yield a callable, and then each that it wraps, down to the one that was defined."""
    yield function
    if isinstance(function, partial):
        yield from _layers(function.func)
    elif hasattr(function, "__wrapped__"):
        yield from _layers(function.__wrapped__)
    elif _is_callable_object(function):
        yield from _layers(type(function).__call__)


def _is_callable_object(function: Function) -> bool:
    is_plain = inspect.isroutine(function) or inspect.isclass(function)
    return not (is_plain or isinstance(function, partial))
