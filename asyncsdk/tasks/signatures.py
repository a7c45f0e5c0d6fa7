"""Turns a Python function into a tool: a definition for the model, and a type for its arguments."""

import inspect
import sys
from collections.abc import Collection, Iterator
from functools import partial
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, NotRequired, Union, cast, get_args, get_origin, get_type_hints
from weakref import WeakKeyDictionary

from pydantic import ConfigDict, Field, TypeAdapter, with_config
from pydantic.fields import FieldInfo
from typing_extensions import TypedDict

from asyncsdk.errors import ConfigError
from asyncsdk.schemas.constraint import Constraint, constraint_for
from asyncsdk.schemas.json.pydantic_types import json_schema_with_defaults
from asyncsdk.tasks.docstrings import Docstring, read_docstring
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
