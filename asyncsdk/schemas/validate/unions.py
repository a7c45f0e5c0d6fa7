"""Counts the steps that Pydantic would take to validate a value, before it takes them.

Pydantic tries each choice of a union on the whole value, so unions within unions multiply its
work, and its errors. It holds the GIL meanwhile, and cannot be stopped.
"""

from collections.abc import Callable, Generator, Iterator, Mapping
from itertools import chain, repeat
from typing import Any

from asyncsdk.schemas import budget, limits
from asyncsdk.schemas.validate.core_schemas import (
    CoreSchema,
    alias_keys,
    definitions_in,
    named_fields,
    union_choices,
    walk,
)
from asyncsdk.schemas.validate.tags import TagReader

_Check = tuple[CoreSchema, Any]
"""A schema, and the value that is validated against it."""
_Counting = Generator[_Check, int, int]
"""Yields each inner check and is sent its steps. Returns the total."""
_Accepts = Callable[[CoreSchema, Any], bool]

_ANY: CoreSchema = {"type": "any"}
_LISTS = ("list", "set", "frozenset", "tuple", "deque")
_OBJECTS = ("model-fields", "typed-dict", "dataclass-args")
_DICTS = ("dict", "frozendict", "ordered-dict")
_SIGNATURES = ("named-tuple", "arguments")
_CONTAINERS = (*_LISTS, *_OBJECTS, *_DICTS, *_SIGNATURES)


def has_nested_unions(schema: CoreSchema) -> bool:
    """Whether a union of several containers can hold another such union, or itself."""
    definitions = definitions_in(schema)

    def is_container(choice: CoreSchema) -> bool:
        return any(part.get("type") in _CONTAINERS for part in _reachable(choice, definitions))

    branching = {
        id(part): part
        for part in walk(schema)
        if part.get("type") == "union" and sum(map(is_container, union_choices(part))) > 1
    }
    return any(
        id(part) in branching
        for union in branching.values()
        for part in _reachable(union["choices"], definitions)
    )


def takes_too_many_steps(schema: CoreSchema, value: Any, accepts: _Accepts) -> bool:
    """Whether validating plain data is over the limit. `accepts` tries one choice of a union."""
    limit = limits.UNION_STEPS + limits.UNION_STEPS_PER_VALUE * _size(value)
    # Trying choices runs the user's validators, so the first count assumes that all of them fail.
    return all(
        _StepCounter(schema, limit, tries).count(schema, value) > limit for tries in (None, accepts)
    )


class _StepCounter:
    """Follows a value through a schema as Pydantic does, but visits each pair of parts once."""

    def __init__(self, root: CoreSchema, limit: int, accepts: _Accepts | None) -> None:
        self._definitions = definitions_in(root)
        self._limit = limit
        self._accepts = accepts

    def count(self, schema: CoreSchema, value: Any) -> int:
        """Return the steps. It keeps its own stack, since a value can be deeper than Python's."""
        known: dict[tuple[int, int], int] = {}
        stack = [((id(schema), id(value)), self._steps(schema, value))]
        steps: Any = None
        while stack:
            budget.spend()
            key, counting = stack[-1]
            try:
                schema, value = counting.send(steps)
            except StopIteration as finished:
                steps = known[key] = finished.value
                stack.pop()
                continue
            key = (id(schema), id(value))
            steps = known.get(key) if isinstance(value, dict | list) else 1
            if steps is None:
                known[key] = 1  # This ends the count of a union that is one of its own choices.
                stack.append((key, self._steps(schema, value)))
        return int(steps)

    def _steps(self, schema: CoreSchema, value: Any) -> _Counting:
        total = 0
        if not isinstance(value, dict | list):
            return 1
        if schema["type"] == "tagged-union":  # Only one choice is tried.
            for choice in _possible_choices(schema, value):
                total = max(total, (yield choice, value))
        elif schema["type"] == "union":
            accepts = self._accepts if schema.get("mode") == "left_to_right" else None
            for choice in union_choices(schema):
                total += yield choice, value
                if total > self._limit or (accepts and accepts(choice, value)):
                    break
        else:
            total += schema["type"] in _CONTAINERS
            for check in self._inner_checks(schema, value):
                total += yield check
        return max(total, 1)

    def _inner_checks(self, schema: CoreSchema, value: Any) -> Iterator[_Check]:
        kind = schema["type"]
        if kind == "definition-ref":
            yield self._definitions[schema["schema_ref"]], value
        elif kind == "chain":
            yield from zip(schema["steps"], repeat(value))
        elif kind in _OBJECTS and isinstance(value, dict):
            yield from _field_checks(named_fields(schema), schema.get("extras_schema"), value)
        elif kind in _SIGNATURES:
            yield from _argument_checks(schema.get("arguments_schema", schema.get("fields")), value)
        elif kind in (*_DICTS, "any") and isinstance(value, dict):
            yield from zip(repeat(schema.get("values_schema", _ANY)), value.values())
        elif kind in (*_LISTS, "any") and isinstance(value, list):
            items = schema.get("items_schema") or _ANY
            items = items if isinstance(items, list) else [items]
            yield from zip(chain(items, repeat(items[-1])), value, strict=False)
        else:
            wrapped = ("schema", "json_schema", "lax_schema", "arguments_schema")
            yield from ((schema[key], value) for key in wrapped if key in schema)


def _possible_choices(tagged_union: CoreSchema, value: Any) -> list[CoreSchema]:
    reader = getattr(tagged_union["discriminator"], "__self__", None)
    if isinstance(reader, TagReader):
        return [tagged_union["choices"][reader.read(value)]]
    return union_choices(tagged_union)


def _field_checks(
    fields: Mapping[str, CoreSchema], extras: CoreSchema | None, value: dict[str, Any]
) -> Iterator[_Check]:
    """Yield a check for each field, given or not, and for each other key."""
    others = dict(value)
    for name, field in fields.items():
        keys = [*alias_keys(field.get("validation_alias", field.get("alias"))), name]
        key = next((key for key in keys if key in value), name)
        others.pop(key, None)
        yield field["schema"], value.get(key)
    yield from ((extras, member) if extras else (_ANY, None) for member in others.values())


def _argument_checks(parameters: list[CoreSchema], value: Any) -> Iterator[_Check]:
    """The arguments of a named tuple or a function come as an object or as a list."""
    fields = {parameter["name"]: parameter for parameter in parameters}
    named = value if isinstance(value, dict) else dict(zip(fields, value, strict=False))
    return _field_checks(fields, None, named)


def _reachable(start: object, definitions: Mapping[str, CoreSchema]) -> Iterator[CoreSchema]:
    """Yield the parts in a schema, and those in the definitions that it refers to."""
    followed: set[str] = set()
    pending = [start]
    while pending:
        budget.spend()
        for part in walk(pending.pop()):
            yield part
            if part.get("type") == "definition-ref" and part["schema_ref"] not in followed:
                followed.add(part["schema_ref"])
                pending.append(definitions[part["schema_ref"]])


def _size(value: Any) -> int:
    """Count the values in plain data."""
    values = [value]
    for member in values:
        if isinstance(member, dict | list):
            values += member.values() if isinstance(member, dict) else member
    return len(values)
