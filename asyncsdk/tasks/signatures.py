"""Turns a Python function into a tool: a definition for the model, and a type for its arguments."""

import inspect
import sys
from collections.abc import Iterator
from functools import partial
from types import SimpleNamespace
from typing import Annotated, Any, NotRequired, cast, get_args, get_origin, get_type_hints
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
    name, docstring = name_of(function), _docstring(function)
    try:
        parameters = open_signature(function).parameters.values()
        types = _types(function, {each.name: each.annotation for each in parameters})
    except Exception as error:  # An annotation may be any expression.
        raise ConfigError(f"The signature of the tool {name!r} cannot be read: {error}") from error
    validated, shown = {}, {}
    for parameter in parameters:
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise ConfigError(f"The tool {name!r} takes {parameter}. Give each argument a name.")
        kind, default = types[parameter.name], parameter.default
        notes = [docstring.notes.get(parameter.name), *_notes_in(kind)]
        if note := " ".join(dict.fromkeys(filter(None, notes))):
            kind = Annotated[kind, Field(description=note)]
        if isinstance(default, FieldInfo):
            validated[parameter.name] = shown[parameter.name] = Annotated[kind, default]
        elif default is parameter.empty:
            validated[parameter.name] = shown[parameter.name] = kind
        else:  # The function applies its default itself, so validation need not copy it.
            validated[parameter.name] = NotRequired[kind]
            shown[parameter.name] = Annotated[kind, Field(default=default)]
    constraint = constraint_for(_arguments_type(name, validated))
    schema = json_schema_with_defaults(TypeAdapter(_arguments_type(name, shown)))
    return {"name": name, "description": docstring.description, "parameters": schema}, constraint


def _arguments_type(name: str, fields: dict[str, Any]) -> Any:
    return with_config(ConfigDict(extra="forbid"))(cast(Any, TypedDict)(name, fields))


def _types(function: Function, annotations: dict[str, Any]) -> dict[str, Any]:
    """Evaluate these annotations and no others, which may name what only a type checker imports."""
    *_, definition = _layers(function)
    if inspect.isclass(definition):
        definition = inspect.unwrap(definition.__init__)
    given = {name: Any if x is inspect.Parameter.empty else x for name, x in annotations.items()}
    holder = SimpleNamespace(__annotations__=given)
    return get_type_hints(holder, getattr(definition, "__globals__", {}), {}, include_extras=True)


def _notes_in(kind: Any) -> Iterator[str]:
    """Yield the strings of `Annotated[str, "a note"]`, also where it is a part of the type."""
    if get_origin(kind) is Annotated:
        kind, *metadata = get_args(kind)
        yield from (each for each in metadata if isinstance(each, str))
    for part in get_args(kind):
        yield from _notes_in(part)


def _docstring(function: Function) -> Docstring:
    """Take the outermost. A callable object has both its class's and that of its `__call__`."""
    texts: list[str] = []
    for layer in _layers(function):
        text = inspect.getdoc(layer) or ""
        # A dataclass writes its own, with its fields' defaults.
        is_stock = layer.__doc__ is partial.__doc__ or text.startswith(f"{type(layer).__name__}(")
        if text and not is_stock and text not in texts and text != type.__call__.__doc__:
            texts.append(text)
            if not _is_callable_object(layer):
                break
    parts = list(map(read_docstring, texts))
    notes = {name: note for part in parts for name, note in part.notes.items()}
    return Docstring(" ".join(part.description for part in parts), notes)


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
