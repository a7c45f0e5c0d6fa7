"""Keeps unions within unions from taking exponential time.

Pydantic tries each choice of a union on the whole value, so nested unions multiply its work, and
its errors. It holds the GIL meanwhile, and cannot be stopped. So for a type that
`has_nested_unions`, `takes_too_many_steps` counts that work before it is done. If there is too
much, `with_discriminator` may cut it down.
"""

from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Any

from asyncsdk.schemas import limits
from asyncsdk.schemas.validate.core_schemas import (
    ANY,
    LISTS,
    CoreSchema,
    Definitions,
    alias_keys,
    definitions_in,
    fields_of,
    item_schemas,
    union_choices,
    unwrapped,
    walk,
    without_ref,
    wrapped,
)

_Check = tuple[CoreSchema, Any]
"""A schema, and the value that is validated against it."""
_Counting = Generator[_Check, int, int]
"""Yields each inner check and is sent its steps. Returns the total."""
_Accepts = Callable[[CoreSchema, Any], bool]

_SCALARS = ("none", "bool", "int", "float", "str", "literal")
_EAGER_LISTS = tuple(kind for kind in LISTS if kind != "generator")  # That one validates later.
_OBJECTS = ("model-fields", "typed-dict", "dataclass-args")
_DICTS = ("dict", "frozendict", "ordered-dict")
_SIGNATURES = ("named-tuple", "arguments")
_CONTAINERS = (*_EAGER_LISTS, *_OBJECTS, *_DICTS, *_SIGNATURES)
_UNKNOWN_TAG = 0  # Tags are strings, so this is none of them.


def has_nested_unions(schema: CoreSchema) -> bool:
    """Whether a union of several containers can hold another such union, or itself."""
    definitions = definitions_in(schema)

    def is_container(choice: CoreSchema) -> bool:
        limits.check_time()
        return any(node.get("type") in _CONTAINERS for node in walk(choice, definitions))

    branching = {
        id(node): node
        for node in walk(schema)
        if node.get("type") == "union" and sum(map(is_container, union_choices(node))) > 1
    }
    return any(
        id(node) in branching
        for union in branching.values()
        for node in walk(union["choices"], definitions)
    )


def takes_too_many_steps(schema: CoreSchema, value: Any, accepts: _Accepts) -> bool:
    """Whether validating plain data is over the limit. `accepts` tries one choice of a union."""
    limit = limits.UNION_STEPS + limits.UNION_STEPS_PER_VALUE * _size(value)
    # Trying choices runs the user's validators, so the first count assumes that all of them fail.
    if _StepCounter(schema, limit, accepts=None).count(value) <= limit:
        return False
    return _StepCounter(schema, limit, accepts).count(value) > limit


def _size(value: Any) -> int:
    """Count the values in plain data."""
    values = [value]
    for member in values:
        if isinstance(member, dict):
            values += member.values()
        elif isinstance(member, list):
            values += member
    return len(values)


class _StepCounter:
    """Follows a value through a schema as Pydantic does, but works out each check only once."""

    def __init__(self, root: CoreSchema, limit: int, accepts: _Accepts | None) -> None:
        self._root = root
        self._definitions = definitions_in(root)
        self._limit = limit
        self._accepts = accepts

    def count(self, value: Any) -> int:
        """Return the steps. It keeps its own stack, since a value can be deeper than Python's."""
        known: dict[tuple[int, int], int] = {}
        stack = [((id(self._root), id(value)), self._steps(self._root, value))]
        steps: Any = None
        while stack:
            limits.check_time()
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
        if not isinstance(value, dict | list):
            return 1
        total = 0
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
            if schema["type"] in _CONTAINERS:
                total += 1
            for check in self._inner_checks(schema, value):
                total += yield check
        return max(total, 1)

    def _inner_checks(self, schema: CoreSchema, value: Any) -> Iterator[_Check]:
        kind = schema["type"]
        if kind == "chain":
            yield from zip(schema["steps"], repeat(value))
        elif kind in _OBJECTS and isinstance(value, dict):
            yield from _field_checks(fields_of(schema), schema.get("extras_schema"), value)
        elif kind in _SIGNATURES:
            yield from _argument_checks(schema.get("arguments_schema", schema.get("fields")), value)
        elif kind in (*_DICTS, "any") and isinstance(value, dict):
            yield from zip(repeat(schema.get("values_schema", ANY)), value.values())
        elif kind in (*_EAGER_LISTS, "any") and isinstance(value, list):
            items = item_schemas(schema)
            yield from zip(chain(items, repeat(items[-1])), value, strict=False)
        elif inner := wrapped(schema, self._definitions):
            yield inner, value


def _possible_choices(tagged_union: CoreSchema, value: Any) -> list[CoreSchema]:
    reader = getattr(tagged_union["discriminator"], "__self__", None)
    if isinstance(reader, _TagReader):
        return [tagged_union["choices"][reader.read(value)]]
    return union_choices(tagged_union)


def _field_checks(
    fields: Mapping[str, CoreSchema], extras: CoreSchema | None, value: dict[str, Any]
) -> Iterator[_Check]:
    """Yield a check for each field, given or not, and for each other key."""
    others = dict(value)
    for name, field in fields.items():
        key = next((key for key in alias_keys(field) if key in value), name)
        others.pop(key, None)
        yield field["schema"], value.get(key)
    for member in others.values():
        yield (extras, member) if extras else (ANY, None)


def _argument_checks(parameters: list[CoreSchema], value: Any) -> Iterator[_Check]:
    """The arguments of a named tuple or a function come as an object or as a list."""
    fields = {parameter["name"]: parameter for parameter in parameters}
    named = value if isinstance(value, dict) else dict(zip(fields, value, strict=False))
    return _field_checks(fields, None, named)


@dataclass(frozen=True)
class _TagReader:
    """A discriminator. It sends a value with no known tag to the whole union."""

    key: str
    tags: frozenset[str | int]

    def read(self, value: Any) -> str | int:
        tag = value.get(self.key) if isinstance(value, dict) else None
        if isinstance(tag, str) and tag in self.tags:
            return tag
        return _UNKNOWN_TAG


def with_discriminator(schema: CoreSchema, definitions: Definitions) -> CoreSchema:
    """Replace a union whose objects each have a `Literal` tag of their own. Keep any other schema.

    Only one such choice can accept an object, so trying just that one gives the same value.
    """
    if schema.get("type") != "union":
        return schema
    objects = [choice for choice in union_choices(schema) if choice["type"] not in _SCALARS]
    if not objects:
        return schema
    tag_fields = [_tag_fields(choice, definitions) for choice in objects]
    for key in tag_fields[0]:
        tags = [fields.get(key, []) for fields in tag_fields]
        choices: dict[str | int, CoreSchema] = {
            tag: choice for own, choice in zip(tags, objects, strict=True) for tag in own
        }
        are_distinct = len(choices) == sum(map(len, tags))
        if all(tags) and are_distinct:
            tagged = {
                "type": "tagged-union",
                "discriminator": _TagReader(key, frozenset(choices)).read,
                "choices": {**choices, _UNKNOWN_TAG: without_ref(schema)},
            }
            if "ref" in schema:
                tagged["ref"] = schema["ref"]
            return tagged
    return schema


def _tag_fields(choice: CoreSchema, definitions: Definitions) -> dict[str, list[str]]:
    """Return the strings that each `Literal` field of an object takes, by the field's key."""
    # A validator that runs before the object's own could change the tag.
    choice = unwrapped(choice, definitions, ("model", "dataclass", "function-after"))
    found = {}
    for name, field in fields_of(choice).items():
        schema = field["schema"]
        if schema["type"] == "default" and "on_error" not in schema:
            schema = schema["schema"]
        members = schema["expected"] if schema["type"] == "literal" else []
        if "validation_alias" not in field and all(type(member) is str for member in members):
            found[name] = members
    return found
