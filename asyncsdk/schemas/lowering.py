"""Writes shapes as a JSON Schema that one backend enforces in full."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from asyncsdk.errors import SchemaError
from asyncsdk.schemas import budget, charsets, patterns
from asyncsdk.schemas.patterns import Dialect
from asyncsdk.schemas.shapes import Shape, dumps, reachable
from asyncsdk.schemas.spec import BackendName, Rule

Schema = dict[str, Any]
Probe = Callable[[Schema], bool]

_PART_CHARACTERS = 32
_MOST_LISTED = 400
_INLINE_DEPTH = 24
_MOST_KEY_CHOICES = 128
_MOST_INLINED = 20_000
_NUMBER_RULES = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_OBJECT_RULES = ("patternProperties", "minProperties", "maxProperties")


@dataclass(frozen=True)
class Abilities:
    dialect: Dialect
    lacks: frozenset[str] = frozenset()
    """Keywords that it ignores or gets wrong."""
    intersects: bool = False
    """Whether it holds one string to several rules, and one key to names and patterns."""
    greedy: bool = False
    """Whether it splits a grammar's text into the longest terminals, whatever follows."""
    unescaped: frozenset[str] = frozenset()
    """Keywords whose strings it writes without JSON's escapes."""


ABILITIES: dict[BackendName, Abilities] = {
    "llguidance": Abilities(Dialect(), intersects=True, greedy=True),
    "xgrammar": Abilities(Dialect(raw_json=True), frozenset({"multipleOf"})),
    "outlines": Abilities(
        Dialect(raw_json=True, ascii_words=True),
        frozenset({"$ref", *_NUMBER_RULES, *_OBJECT_RULES}),
        unescaped=frozenset({"properties"}),
    ),
    "lm-format-enforcer": Abilities(
        Dialect(raw_json=True, ascii_words=True),
        frozenset({"$ref", "prefixItems", *_NUMBER_RULES, *_OBJECT_RULES}),
        unescaped=frozenset({"properties", "enum"}),
    ),
}


def lower(
    root: Shape, backend: BackendName, probe: Probe | None = None
) -> tuple[Schema, list[Rule]]:
    """Return the backend's schema, and the rules that no backend could enforce.

    A rule that another backend could enforce raises `SchemaError`. A `probe` says whether the
    backend compiles a schema; the rules that fail it are left to validation.
    """
    writer = _Writer(root, backend, probe)
    schema = writer.write(root, 0)
    definitions = {}
    for index, shape in enumerate(writer.shared):  # The list grows as we go.
        definitions[f"d{index}"] = writer.body(shape, 0)
    return schema | ({"$defs": definitions} if definitions else {}), writer.unenforced


class _Writer:
    def __init__(self, root: Shape, backend: BackendName, probe: Probe | None) -> None:
        self.unenforced: list[Rule] = []
        self.shared: list[Shape] = []
        self._backend = backend
        self._can = ABILITIES[backend]
        self._probe = probe
        self._uses = Counter([root, *(it for shape in reachable(root) for it in shape.children())])
        self._names: dict[Shape, str] = {}
        self._open: set[Shape] = set()
        self._inlined = 0

    def write(self, shape: Shape, depth: int) -> Schema:
        if "$ref" in self._can.lacks:
            self._inlined += 1
            if shape in self._open or self._inlined > _MOST_INLINED:
                raise self._cannot(shape, "$ref", "recursive or much repeated references")
            self._open.add(shape)
            schema = self.body(shape, depth)
            self._open.discard(shape)
            return schema
        nested = shape.kind in ("object", "array", "union")
        if not nested or (self._uses[shape] <= 1 and depth < _INLINE_DEPTH):
            return self.body(shape, depth)
        if shape not in self._names:
            self._names[shape] = f"#/$defs/d{len(self.shared)}"
            self.shared.append(shape)
        return {"$ref": self._names[shape]}

    def body(self, shape: Shape, depth: int) -> Schema:
        budget.spend(_PART_CHARACTERS + sum(map(len, shape.properties)))
        match shape.kind:
            case "any":
                return _any_value(nested=True) if "$ref" in self._can.lacks else {}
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

    def _enum(self, shape: Shape, values: Iterable[Any]) -> Schema:
        # Backends differ on mixed enums, and lay out listed arrays and objects their own way.
        scalars: dict[str, list[Any]] = {}
        options = []
        for value in values:
            budget.spend(_PART_CHARACTERS + (len(value) if isinstance(value, str) else 0))
            if isinstance(value, list):
                if value and "prefixItems" in self._can.lacks:
                    raise self._cannot(shape, "enum", "listed arrays")
                options.append(_tuple([self._enum(shape, [item]) for item in value]))
            elif isinstance(value, dict):
                self._check_plain(shape, "properties", value)
                members = {name: self._enum(shape, [item]) for name, item in value.items()}
                options.append(_closed(members, list(members)))
            else:
                names = {str: "string", bool: "boolean", int: "integer", float: "number"}
                scalars.setdefault(names.get(type(value), "null"), []).append(value)
        self._check_plain(shape, "enum", scalars.get("string", ()))
        for kind, listed in scalars.items():
            options.append({"type": kind} | ({} if kind == "null" else {"enum": listed}))
        return _any_of(options)

    def _number(self, shape: Shape) -> Schema:
        for keyword in shape.bounds:
            if keyword in self._can.lacks:
                if (integers := shape.integers()) is None or integers[_MOST_LISTED:]:
                    raise self._cannot(shape, keyword)
                return self._enum(shape, integers)
        schema = {"type": shape.kind, **shape.bounds}
        return self._probed(shape, schema, ("multipleOf", *shape.bounds))

    def _string(self, shape: Shape) -> Schema:
        sources = [it for rule in shape.patterns for it in self._pattern(shape, *rule)]
        if not self._can.intersects and sources and (sources[1:] or shape.bounds):
            raise self._cannot(shape, shape.patterns[0].keyword, "a pattern beside other rules")
        schema = {"type": "string", **shape.bounds}
        if sources:
            schema["pattern"] = sources[0]
        if sources[1:]:
            schema["allOf"] = [{"pattern": source} for source in sources[1:]]
        return self._probed(shape, schema, ("allOf", "maxLength", "minLength", "pattern"))

    def _pattern(self, shape: Shape, keyword: str, source: str) -> list[str]:
        written = patterns.portable(source, self._can.dialect, searching=True)
        budget.spend(sum(map(len, written.parts)))
        if not written.exact:
            self.unenforced.append(Rule(shape.path, keyword))
        if self._can.dialect.raw_json and charsets.to_regex(()) in written.parts[0]:
            raise self._cannot(shape, keyword, "a character that JSON escapes")
        return [f"^({part})$" for part in written.parts]

    def _key_pattern(self, shape: Shape, source: str) -> str:
        first, *look_aheads = self._pattern(shape, "patternProperties", source)
        if look_aheads:
            self.unenforced.append(Rule(shape.path, "patternProperties"))
        return first

    def _check_plain(self, shape: Shape, keyword: str, texts: Iterable[str]) -> None:
        if keyword in self._can.unescaped and any("\\" in dumps(text) for text in texts):
            raise self._cannot(shape, keyword, "a character that JSON escapes")

    def _array(self, shape: Shape, depth: int) -> Schema:
        least = shape.bounds.get("minItems", 0)
        most = shape.bounds.get("maxItems", math.inf)
        most = most if shape.rest else min(most, len(shape.prefix))
        if shape.unique and most > 1:
            if (values := _few_values(shape)) is not None:
                most = min(most, len(values))
                sizes = range(least, most + 1)
                count = sum(math.perm(len(values), size) for size in sizes[:8])
                if 0 < count <= _MOST_LISTED and most < 8 and "prefixItems" not in self._can.lacks:
                    lists = (it for size in sizes for it in itertools.permutations(values, size))
                    return self._enum(shape, map(list, lists))
            self.unenforced.append(Rule(shape.path, "uniqueItems"))

        prefix = [self.write(item, depth) for item in shape.prefix[: min(most, len(shape.prefix))]]
        if prefix and "prefixItems" in self._can.lacks:
            raise self._cannot(shape, "prefixItems")
        # Backends differ on whether a tuple may end early, so each length stands for itself.
        options = [_tuple(prefix[:size]) for size in range(least, len(prefix))]
        if shape.rest is None or most <= len(prefix):
            return _any_of([*options, _tuple(prefix)])
        if prefix and "$ref" in self._can.lacks:
            raise self._cannot(shape, "prefixItems", "further items after a tuple")
        schema: Schema = {"type": "array", "items": self.write(shape.rest, depth)}
        schema |= {"prefixItems": prefix} if prefix else {}
        schema |= {"minItems": max(least, len(prefix))} if least or prefix else {}
        schema |= {"maxItems": most} if most < math.inf else {}
        return _any_of([*options, self._probed(shape, schema, ("maxItems",))])

    def _object(self, shape: Shape, depth: int) -> Schema:
        self._check_plain(shape, "properties", shape.properties)
        optional = [name for name in shape.properties if name not in shape.required]
        bounds = dict(shape.bounds)
        is_open = shape.rest is not None or bool(shape.patterned)
        if bounds.get("minProperties", 0) <= len(shape.required):
            bounds.pop("minProperties", None)
        if not is_open and bounds.get("maxProperties", math.inf) >= len(shape.properties):
            bounds.pop("maxProperties", None)
        needed = bounds.get("minProperties", 0) - len(shape.required)
        if optional and needed > 0 and self._can_choose(len(optional), needed):
            return self._with_more_keys(shape, optional, needed, depth)
        if optional:
            self.unenforced += [Rule(shape.path, keyword) for keyword in bounds]
            bounds = {}

        members: Schema = {name: self.write(it, depth) for name, it in shape.properties.items()}
        schema = _closed(members, [name for name in members if name in shape.required]) | bounds
        if is_open and shape.barred:
            if self._can.intersects:
                members = schema["properties"] = members | dict.fromkeys(shape.barred, False)
            else:
                self.unenforced.append(Rule(shape.path, "properties"))
        if shape.rest is not None:
            schema["additionalProperties"] = self.write(shape.rest, depth) or True
            if not members:
                del schema["properties"], schema["required"]
        if shape.patterned:
            if not self._can.intersects and (members or shape.rest or len(shape.patterned) > 1):
                raise self._cannot(shape, "patternProperties", "patterned keys beside others")
            schema["patternProperties"] = {
                self._key_pattern(shape, source): self.write(value, depth)
                for source, value in shape.patterned.items()
            }
            if not members:
                schema.pop("properties", None)
        for keyword in schema.keys() & self._can.lacks:
            raise self._cannot(shape, keyword)
        return self._probed(shape, schema, _OBJECT_RULES)

    def _can_choose(self, optional: int, needed: int) -> bool:
        if needed == 1:
            return True
        counts_keys = "minProperties" not in self._can.lacks
        return counts_keys and math.comb(optional, needed) <= _MOST_KEY_CHOICES

    def _with_more_keys(self, shape: Shape, optional: list[str], needed: int, depth: int) -> Schema:
        """One alternative for each set of optional keys that could come first."""
        self._uses.update(shape.children())
        choices = itertools.combinations(optional, min(needed, len(optional)))
        options = []
        for chosen in itertools.islice(choices, 32 if needed == 1 else None):
            skipped = [it for it in optional[: optional.index(chosen[-1])] if it not in chosen]
            option = replace(
                shape,
                properties={key: it for key, it in shape.properties.items() if key not in skipped},
                required=shape.required.union(chosen),
                rest=None if skipped else shape.rest,
                barred=shape.barred + skipped,
            )
            options.append(self._object(option, depth))
        return _any_of(options)

    def _probed(self, shape: Shape, schema: Schema, doubtful: Iterable[str]) -> Schema:
        """Drop rules, the likeliest culprits first, until the backend takes the schema."""
        probe, shallow = self._probe, _shallow(schema)
        present = [keyword for keyword in doubtful if keyword in schema]
        if probe is None or not present or probe(shallow):
            return schema
        # Where one rule alone is to blame, the others stay.
        present.sort(key=lambda name: not probe({k: it for k, it in shallow.items() if k != name}))
        for keyword in present:
            if keyword in schema and not probe(_shallow(schema)):
                del schema[keyword]
                if keyword == "patternProperties" and "properties" not in schema:
                    schema["additionalProperties"] = True
                self.unenforced.append(
                    Rule(shape.path, "pattern" if keyword == "allOf" else keyword)
                )
        return schema

    def _cannot(self, shape: Shape, keyword: str, what: str | None = None) -> SchemaError:
        return SchemaError(
            f"{self._backend} cannot enforce {what or 'this rule'}: `{keyword}` at {shape.path}. "
            'Use backend="auto".',
            path=shape.path,
            keyword=keyword,
            backend=self._backend,
        )


def _any_of(options: Iterable[Schema]) -> Schema:
    listed = list(options)
    return listed[0] if len(listed) == 1 else {"anyOf": listed}


def _any_value(*, nested: bool) -> Schema:
    """A backend with no recursion gets a scalar, or one level of them."""
    options: list[Schema] = [{"type": kind} for kind in ("string", "number", "boolean", "null")]
    if nested:
        options.append({"type": "array", "items": _any_value(nested=False)})
        options.append({"type": "object", "additionalProperties": _any_value(nested=False)})
    return _any_of(options)


def _tuple(items: list[Schema]) -> Schema:
    if not items:
        return {"type": "array", "items": {"type": "null"}, "maxItems": 0}
    budget.spend(_PART_CHARACTERS * len(items))
    sizes = {"minItems": len(items), "maxItems": len(items)}
    return {"type": "array", "prefixItems": items, "items": False, **sizes}


def _closed(members: dict[str, Schema], required: list[str]) -> Schema:
    schema = {"type": "object", "properties": members, "required": required}
    return schema | {"additionalProperties": False}


def _few_values(array: Shape) -> list[Any] | None:
    """All that an array's items can be, if that is a short list."""
    if array.prefix or array.rest is None:
        return None
    integers = array.rest.integers()
    if integers is not None and not integers[_MOST_LISTED:]:
        return list(integers)
    return {"enum": array.rest.values, "boolean": [True, False]}.get(array.rest.kind)


def _shallow(schema: Schema) -> Schema:
    """The schema's own rules, without those of its children."""
    shallow = {key: it for key, it in schema.items() if key not in ("items", "prefixItems")}
    for keyword in ("properties", "patternProperties"):
        if keyword in shallow:
            shallow[keyword] = dict.fromkeys(shallow[keyword], True)
    if shallow.get("additionalProperties"):
        shallow["additionalProperties"] = True
    return shallow
