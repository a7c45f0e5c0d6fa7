"""Writes shapes as a JSON Schema that one backend enforces in full."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from asyncsdk.errors import SchemaError
from asyncsdk.schemas import limits
from asyncsdk.schemas.features import BACKEND_FEATURES
from asyncsdk.schemas.json import formats, numbers
from asyncsdk.schemas.json.shapes import QUOTED, QUOTED_KEYS, Shape, dumps, reachable
from asyncsdk.schemas.json.subschemas import JsonSchema
from asyncsdk.schemas.regex import charsets, restate_pattern
from asyncsdk.types import BackendName, Rule

Probe = Callable[[JsonSchema], bool]
"""Says whether a backend compiles a schema."""

_CHARACTERS_PER_PART = 32  # The text that is counted for each part that is written.
_SCALAR_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number"}
_MAX_INLINE_DEPTH = 24
_MAX_INLINED_SHAPES = 20_000

# Some rules are enforced by listing all that satisfies them. These limit the lists.
_MAX_LISTED_VALUES = 400
_MAX_UNIQUE_ITEMS = 7
_MAX_KEY_CHOICES = 128
_MAX_SINGLE_KEY_CHOICES = 32


def lower(
    root: Shape, backend: BackendName, probe: Probe | None = None
) -> tuple[JsonSchema, list[Rule]]:
    """Return the backend's schema, and the rules that no backend could enforce.

    Raises `SchemaError` for a rule that only another backend could enforce. With a `probe`, the
    rules that this backend fails to compile are left to validation.
    """
    writer = _SchemaWriter(root, backend, probe)
    schema = writer.write(root, 0)
    definitions = {}
    for index, shape in enumerate(writer.shared):  # Writing one definition may append others.
        definitions[f"d{index}"] = writer.body(shape, 0)
    if definitions:
        schema["$defs"] = definitions
    return schema, writer.unenforced


class _SchemaWriter:
    """Writes each shape with only the keywords that one backend gets right."""

    def __init__(self, root: Shape, backend: BackendName, probe: Probe | None) -> None:
        self.unenforced: list[Rule] = []
        self.shared: list[Shape] = []
        """The shapes that were written as references, in the order of their numbers."""
        self._backend = backend
        self._features = BACKEND_FEATURES[backend]
        self._probe = probe
        self._uses = Counter(child for shape in reachable(root) for child in shape.children())
        self._uses[root] += 1
        self._references: dict[Shape, str] = {}
        self._being_written: set[Shape] = set()
        self._inlined = 0

    def write(self, shape: Shape, depth: int) -> JsonSchema:
        """Write a shape in place, or as a reference if it is used twice or lies deep."""
        if not self._features.supports_recursion:
            self._inlined += 1
            if shape in self._being_written or self._inlined > _MAX_INLINED_SHAPES:
                raise self._unsupported(shape, "$ref", "recursive or much repeated references")
            self._being_written.add(shape)
            schema = self.body(shape, depth)
            self._being_written.discard(shape)
            return schema
        if not shape.is_nested or (self._uses[shape] <= 1 and depth < _MAX_INLINE_DEPTH):
            return self.body(shape, depth)
        if shape not in self._references:
            self._references[shape] = f"#/$defs/d{len(self.shared)}"
            self.shared.append(shape)
        return {"$ref": self._references[shape]}

    def body(self, shape: Shape, depth: int) -> JsonSchema:
        """Write a shape itself, never as a reference."""
        limits.count_text(_CHARACTERS_PER_PART + sum(map(len, shape.properties)))
        match shape.kind:
            case "any" if self._features.supports_recursion:
                return {}
            case "any":  # One level of nesting stands in for any value.
                return any_value(_any_of(_any_scalar()))
            case "union":
                return _any_of(self.write(option, depth + 1) for option in shape.options)
            case "enum":
                return self._enum(shape, shape.values)
            case "integer" | "number":
                return self._number(shape)
            case "string":
                return self._string(shape)
            case "array":
                return self._array(shape, depth + 1)
            case "object":
                return self._object(shape, depth + 1)
        return {"type": shape.kind}

    def _enum(self, shape: Shape, values: Iterable[Any]) -> JsonSchema:
        """Write one enum for each scalar type, and a schema for each listed array or object."""
        # Backends differ on enums of mixed types, and on the layout of arrays and objects in one.
        scalars: dict[str, list[Any]] = {}
        options = []
        for value in values:
            limits.count_text(_CHARACTERS_PER_PART + (len(value) if isinstance(value, str) else 0))
            if isinstance(value, list):
                if value and "prefixItems" in self._features.lacks:
                    raise self._unsupported(shape, "enum", "listed arrays")
                options.append(_tuple([self._enum(shape, [item]) for item in value]))
            elif isinstance(value, dict):
                self._check_escapes(shape, "properties", value)
                members = {name: self._enum(shape, [item]) for name, item in value.items()}
                options.append(_closed_object(members, list(members)))
            else:
                scalars.setdefault(_SCALAR_TYPES.get(type(value), "null"), []).append(value)
        self._check_escapes(shape, "enum", scalars.get("string", ()))
        for kind, listed in scalars.items():
            options.append({"type": "null"} if kind == "null" else {"type": kind, "enum": listed})
        return _any_of(options)

    def _number(self, shape: Shape) -> JsonSchema:
        schema = shape.number_schema()
        for keyword in shape.bounds:
            if keyword in self._features.lacks:
                # A short range of integers can be listed instead.
                if (integers := numbers.few_integers(schema, _MAX_LISTED_VALUES)) is None:
                    raise self._unsupported(shape, keyword)
                return self._enum(shape, integers)
        schema = self._probed(shape, schema, ("multipleOf", *shape.bounds))
        if self._features.masks_short_decimals:
            return _any_of([schema, *numbers.short_decimals(schema)])
        return schema

    def _string(self, shape: Shape) -> JsonSchema:
        patterns = [part for pattern in shape.patterns for part in self._pattern(shape, *pattern)]
        if not self._features.intersects and patterns and (patterns[1:] or shape.bounds):
            raise self._unsupported(
                shape, shape.patterns[0].keyword, "a pattern beside other rules"
            )
        schema = {"type": "string", **shape.bounds}
        if patterns:
            schema["pattern"] = patterns[0]
        if patterns[1:]:
            schema["allOf"] = [{"pattern": pattern} for pattern in patterns[1:]]
        schema = self._probed(shape, schema, ("allOf", "maxLength", "minLength", "pattern"))
        if shape.quoted:
            schema |= self._quote_mark(shape, QUOTED, "format")
        return schema

    def _quote_mark(self, shape: Shape, mark: str, keyword: str) -> JsonSchema:
        if self._features.quotes:
            return {mark: True}
        self.unenforced.append(Rule(shape.path, keyword))
        return {}

    def _pattern(self, shape: Shape, keyword: str, pattern: str) -> list[str]:
        """Restate a pattern as anchored patterns, all of which a string must match."""
        if self._features.dialect.ascii_words:  # The backend is slow on large sets.
            pattern = formats.SMALLER_PATTERNS.get(pattern, pattern)
        restated = restate_pattern(pattern, self._features.dialect, searching=True)
        limits.count_text(sum(map(len, restated.parts)))
        if not restated.exact:
            self.unenforced.append(Rule(shape.path, keyword))
        # Leaving out the characters that JSON escapes may have emptied a set.
        if self._features.dialect.raw_json and charsets.to_regex(()) in restated.parts[0]:
            raise self._unsupported(shape, keyword, "a character that JSON escapes")
        return [f"^({part})$" for part in restated.parts]

    def _key_pattern(self, shape: Shape, pattern: str) -> str:
        first, *lookaheads = self._pattern(shape, "patternProperties", pattern)
        if lookaheads:
            self.unenforced.append(Rule(shape.path, "patternProperties"))
        return first

    def _check_escapes(self, shape: Shape, keyword: str, texts: Iterable[str]) -> None:
        """Refuse texts that need an escape, if the backend would write them without one."""
        if keyword in self._features.unescaped and any("\\" in dumps(text) for text in texts):
            raise self._unsupported(shape, keyword, "a character that JSON escapes")

    def _array(self, shape: Shape, depth: int) -> JsonSchema:
        least = shape.bounds.get("minItems", 0)
        most = shape.bounds.get("maxItems", math.inf)
        if shape.rest is None:
            most = min(most, len(shape.prefix))
        if shape.unique and most > 1:
            if (values := _item_values(shape)) is not None:
                most = min(most, len(values))
                arrays = _unique_arrays(values, least, most)
                if arrays and "prefixItems" not in self._features.lacks:
                    return self._enum(shape, arrays)
            self.unenforced.append(Rule(shape.path, "uniqueItems"))

        prefix = [self.write(item, depth) for item in shape.prefix[: min(most, len(shape.prefix))]]
        if prefix and "prefixItems" in self._features.lacks:
            raise self._unsupported(shape, "prefixItems")
        # Backends differ on whether a tuple may end early, so each length is its own option.
        options = [_tuple(prefix[:size]) for size in range(least, len(prefix))]
        if shape.rest is None or most <= len(prefix):
            return _any_of([*options, _tuple(prefix)])
        if prefix and not self._features.supports_recursion:
            raise self._unsupported(shape, "prefixItems", "further items after a tuple")
        schema: JsonSchema = {"type": "array", "items": self.write(shape.rest, depth)}
        if prefix:
            schema["prefixItems"] = prefix
        if least or prefix:
            schema["minItems"] = max(least, len(prefix))
        if most < math.inf:
            schema["maxItems"] = most
        return _any_of([*options, self._probed(shape, schema, ("maxItems",))])

    def _object(self, shape: Shape, depth: int) -> JsonSchema:
        self._check_escapes(shape, "properties", shape.properties)
        optional = [name for name in shape.properties if name not in shape.required]
        bounds = _needed_key_bounds(shape)
        needed = bounds.get("minProperties", 0) - len(shape.required)
        if optional and needed > 0 and self._can_list_key_choices(len(optional), needed):
            return self._object_per_key_choice(shape, optional, needed, depth)
        if optional:  # Backends cannot count optional keys.
            self.unenforced += [Rule(shape.path, keyword) for keyword in bounds]
            bounds = {}

        members: JsonSchema = {
            name: self.write(child, depth) for name, child in shape.properties.items()
        }
        required = [name for name in members if name in shape.required]
        schema = _closed_object(members, required) | bounds
        if shape.is_open and shape.forbidden_keys:
            if self._features.intersects:
                forbidden = dict.fromkeys(shape.forbidden_keys, False)
                members = schema["properties"] = members | forbidden
            else:
                self.unenforced.append(Rule(shape.path, "properties"))
        if shape.rest is not None:
            schema["additionalProperties"] = self.write(shape.rest, depth) or True
            if not members:
                del schema["properties"], schema["required"]
        if shape.pattern_properties:
            other_keys = members or shape.rest or len(shape.pattern_properties) > 1
            if other_keys and not self._features.intersects:
                raise self._unsupported(shape, "patternProperties", "patterned keys beside others")
            schema["patternProperties"] = {
                self._key_pattern(shape, pattern): self.write(value, depth)
                for pattern, value in shape.pattern_properties.items()
            }
            if not members:
                schema.pop("properties", None)
        if shape.quoted_keys:
            schema |= self._quote_mark(shape, QUOTED_KEYS, "propertyNames")
        for keyword in schema:
            if keyword in self._features.lacks:
                raise self._unsupported(shape, keyword)
        return self._probed(shape, schema, ("patternProperties", "minProperties", "maxProperties"))

    def _can_list_key_choices(self, optional: int, needed: int) -> bool:
        """Whether `minProperties` can be enforced by listing the choices of optional keys."""
        if needed == 1:
            return True
        counts_keys = "minProperties" not in self._features.lacks
        return counts_keys and math.comb(optional, needed) <= _MAX_KEY_CHOICES

    def _object_per_key_choice(
        self, shape: Shape, optional: list[str], needed: int, depth: int
    ) -> JsonSchema:
        """Enforce `minProperties` with an option for each choice of the first optional keys."""
        self._uses.update(shape.children())
        choices = itertools.combinations(optional, min(needed, len(optional)))
        options = []
        for chosen in itertools.islice(choices, _MAX_SINGLE_KEY_CHOICES if needed == 1 else None):
            skipped = [key for key in optional[: optional.index(chosen[-1])] if key not in chosen]
            kept = {key: child for key, child in shape.properties.items() if key not in skipped}
            option = replace(
                shape,
                properties=kept,
                required=shape.required.union(chosen),
                rest=None if skipped else shape.rest,
                forbidden_keys=shape.forbidden_keys + skipped,
            )
            options.append(self._object(option, depth))
        return _any_of(options)

    def _probed(self, shape: Shape, schema: JsonSchema, suspects: Iterable[str]) -> JsonSchema:
        """Leave to validation those suspect keywords that the backend fails to compile."""
        if self._probe is not None:
            for keyword in _drop_failing_keywords(schema, suspects, self._probe):
                original = "pattern" if keyword == "allOf" else keyword
                self.unenforced.append(Rule(shape.path, original))
        return schema

    def _unsupported(self, shape: Shape, keyword: str, what: str | None = None) -> SchemaError:
        return SchemaError(
            f"{self._backend} cannot enforce {what or 'this rule'}: `{keyword}` at {shape.path}. "
            'Use backend="auto".',
            path=shape.path,
            keyword=keyword,
            backend=self._backend,
        )


def _drop_failing_keywords(schema: JsonSchema, suspects: Iterable[str], probe: Probe) -> list[str]:
    """Delete suspect keywords from the schema, in order, until it compiles. Return them."""
    shallow = _without_children(schema)
    present = [keyword for keyword in dict.fromkeys(suspects) if keyword in schema]
    if not present or probe(shallow):
        return []

    def fails_without(keyword: str) -> bool:
        return not probe({key: value for key, value in shallow.items() if key != keyword})

    present.sort(key=fails_without)  # If deleting one keyword is enough, the others stay.
    dropped = []
    for keyword in present:
        if not probe(_without_children(schema)):
            del schema[keyword]
            if keyword == "patternProperties" and "properties" not in schema:
                schema["additionalProperties"] = True
            dropped.append(keyword)
    return dropped


def _without_children(schema: JsonSchema) -> JsonSchema:
    """Return a copy that has the schema's own rules, and allows anything as a child."""
    shallow = {key: value for key, value in schema.items() if key not in ("items", "prefixItems")}
    for keyword in ("properties", "patternProperties"):
        if keyword in shallow:
            shallow[keyword] = dict.fromkeys(shallow[keyword], True)
    if shallow.get("additionalProperties"):
        shallow["additionalProperties"] = True
    return shallow


def _any_of(options: Iterable[JsonSchema]) -> JsonSchema:
    listed = list(options)
    return listed[0] if len(listed) == 1 else {"anyOf": listed}


def any_value(inner: JsonSchema) -> JsonSchema:
    """Return a schema for any scalar, and for any list or object of `inner` values."""
    containers = [
        {"type": "array", "items": inner},
        {"type": "object", "additionalProperties": inner},
    ]
    return _any_of([*_any_scalar(), *containers])


def _any_scalar() -> list[JsonSchema]:
    return [{"type": kind} for kind in ("string", "number", "boolean", "null")]


def _tuple(items: list[JsonSchema]) -> JsonSchema:
    if not items:
        return {"type": "array", "items": {"type": "null"}, "maxItems": 0}
    limits.count_text(_CHARACTERS_PER_PART * len(items))
    sizes = {"minItems": len(items), "maxItems": len(items)}
    return {"type": "array", "prefixItems": items, "items": False, **sizes}


def _closed_object(members: dict[str, JsonSchema], required: list[str]) -> JsonSchema:
    schema = {"type": "object", "properties": members, "required": required}
    return schema | {"additionalProperties": False}


def _needed_key_bounds(shape: Shape) -> dict[str, Any]:
    """Return an object's `minProperties` and `maxProperties`, unless they hold in any case."""
    bounds = dict(shape.bounds)
    if bounds.get("minProperties", 0) <= len(shape.required):
        bounds.pop("minProperties", None)
    if not shape.is_open and bounds.get("maxProperties", math.inf) >= len(shape.properties):
        bounds.pop("maxProperties", None)
    return bounds


def _item_values(array: Shape) -> list[Any] | None:
    """Return every value that an array's items can have, if they can be listed."""
    if array.prefix or array.rest is None:
        return None
    integers = numbers.few_integers(array.rest.number_schema(), _MAX_LISTED_VALUES)
    if integers is not None:
        return list(integers)
    return {"enum": array.rest.values, "boolean": [True, False]}.get(array.rest.kind)


def _unique_arrays(values: list[Any], least: int, most: int) -> list[list[Any]] | None:
    """Return all arrays of `least` to `most` distinct values, unless there are too many."""
    if most > _MAX_UNIQUE_ITEMS:
        return None
    sizes = range(least, most + 1)
    if sum(math.perm(len(values), size) for size in sizes) > _MAX_LISTED_VALUES:
        return None
    return [list(items) for size in sizes for items in itertools.permutations(values, size)]
