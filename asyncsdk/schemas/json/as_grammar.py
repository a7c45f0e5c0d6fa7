"""Writes a lowered JSON Schema in llguidance's Lark, for two rules that its JSON cannot express.

A quote needs a terminal made from the source. A negative multiple needs a minus sign in front of a
number, since its `multipleOf` takes none. So the arrays and objects become rules, and each other
scalar stays a schema.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from asyncsdk.schemas.json import numbers
from asyncsdk.schemas.json.shapes import QUOTED, QUOTED_KEYS, JsonSchema, dumps
from asyncsdk.schemas.source import Source

_PLAIN_TEXT = r"/[^\x22\x5c\x00-\x1f]*/"
# Only the escapes that a key needs, so that a declared key has no second spelling.
_ANY_TEXT = r"/([^\x22\x5c\x00-\x1f]|\x5c[\x22\x5cbfnrt])*/"
_TRIMMED = "/[^ ](.*[^ ])?/"
_ONE_CHARACTER = r"([^\x5c]|\x5c[^u]|\x5cu....)"


def has_negative_multiples(schema: JsonSchema) -> bool:
    """Whether a lowered schema has a `multipleOf` that a negative number satisfies."""
    return any(
        "multipleOf" in part and numbers.has_value(numbers.split_by_sign(part)[1])
        for part in _subschemas(schema)
    )


def has_quotes(schema: JsonSchema) -> bool:
    return any(QUOTED in part or QUOTED_KEYS in part for part in _subschemas(schema))


def as_lark(schema: JsonSchema, layout: Mapping[str, Any], source: str | None = None) -> str:
    """Write a lowered schema. `layout` holds llguidance's options for JSON.

    Without a `source`, a quote is any string.
    """
    writer = _GrammarWriter(layout, source)
    lines = [f"start: {writer.value(schema)}"]
    lines += [f"{name}: {writer.value(body)}" for name, body in schema.get("$defs", {}).items()]
    return "\n".join([*lines, *(f"{name}: {body}" for body, name in writer.names.items())])


def _subschemas(schema: JsonSchema) -> Iterator[JsonSchema]:
    pending: list[Any] = [schema]
    for part in pending:
        if isinstance(part, dict):
            yield part
            pending += [part.get("items"), part.get("additionalProperties")]
            pending += [*part.get("anyOf", ()), *part.get("prefixItems", ())]
            for keyword in ("properties", "patternProperties", "$defs"):
                pending += part.get(keyword, {}).values()


class _GrammarWriter:
    def __init__(self, layout: Mapping[str, Any], source: str | None) -> None:
        self.names: dict[str, str] = {}
        """The name of each rule or terminal, by its body."""
        self._layout = layout
        self._quote_rules: list[str] = []
        """What the text of a quote must match, as it is written inside a JSON string."""
        if source is not None:
            units = Source(source).units()
            escaped = {unit: dumps(unit)[1:-1] for unit in set(units)}
            stretches = json.dumps({"substring_chunks": [escaped[unit] for unit in units]})
            self._quote_rules = [self._named(f"%regex {stretches}", "SOURCE"), _TRIMMED]

    def value(self, schema: JsonSchema | bool) -> str:
        """Return the name of a rule for the schema's values."""
        match schema:
            case bool():
                return self._embedded({})
            case {"$ref": str(reference)}:
                return reference.rpartition("/")[2]
            case {"anyOf": options}:
                return self._named(" | ".join(map(self.value, options)))
            case {"type": "array"}:
                return self._array(schema)
            case {"type": "object"}:
                return self._object(schema)
            case {"type": "string"} if QUOTED in schema and self._quote_rules:
                return self._quote(schema)
            case {"type": "integer" | "number"} if schema != {"type": "number"}:
                # Even without `multipleOf`, since the lexer must treat each sign in a union alike.
                halves = zip(("", '"-" '), numbers.split_by_sign(schema), strict=True)
                signed = [
                    sign + self._embedded(half) for sign, half in halves if numbers.has_value(half)
                ]
                return self._named(" | ".join(signed))
        return self._embedded(schema)

    def _embedded(self, schema: JsonSchema) -> str:
        return self._named(f"%json {json.dumps(schema | {'x-guidance': self._layout})}")

    def _named(self, body: str, prefix: str = "r") -> str:
        return self.names.setdefault(body, f"{prefix}{len(self.names)}")

    def _string(self, rules: list[str]) -> str:
        return self._named(f'"\\"" ({" & ".join(rules)}) "\\""', "STRING")

    def _quote(self, schema: JsonSchema) -> str:
        rules = list(self._quote_rules)
        if schema.keys() & {"minLength", "maxLength"}:
            least, most = schema.get("minLength", 0), schema.get("maxLength", "")
            rules.append(f"/{_ONE_CHARACTER}{{{least},{most}}}/")
        for part in (schema, *schema.get("allOf", ())):
            if "pattern" in part:  # It describes the text, so that must be free of escapes.
                rules += [_PLAIN_TEXT, f"/{part['pattern'][1:-1]}/"]
        return self._string(rules)

    def _array(self, schema: JsonSchema) -> str:
        prefix = [(self.value(item), True) for item in schema.get("prefixItems", ())]
        further = self.value(schema["items"]) if schema.get("items", True) is not False else None
        items = self._sequence(prefix, further, schema.get("minItems", 0), schema.get("maxItems"))
        return self._named(f'"[" {items} "]"')

    def _object(self, schema: JsonSchema) -> str:
        declared, required = schema.get("properties", {}), set(schema.get("required", ()))
        members = [
            (f'{_literal(dumps(key))} ": " {self.value(child)}', key in required)
            for key, child in declared.items()
            if child is not False
        ]
        key_rules = [f"~{_literal(dumps(key)[1:-1])}" for key in declared]
        key_rules += self._quote_rules if QUOTED_KEYS in schema else []
        others = []
        for pattern, child in schema.get("patternProperties", {}).items():
            keys = f"/{pattern[1:-1]}/"  # Without its anchors.
            others.append(self._member([_PLAIN_TEXT, keys, *key_rules], child))
            key_rules.append(f"~{keys}")
        if (child := schema.get("additionalProperties", True)) is not False:
            others.append(self._member([_ANY_TEXT, *key_rules], child))
        further = self._named(" | ".join(others)) if others else None
        least, most = schema.get("minProperties", 0), schema.get("maxProperties")
        return self._named(f'"{{" {self._sequence(members, further, least, most)} "}}"')

    def _member(self, key_rules: list[str], child: JsonSchema | bool) -> str:
        return f'{self._string(key_rules)} ": " {self.value(child)}'

    def _sequence(
        self, fixed: list[tuple[str, bool]], further: str | None, least: int, most: int | None
    ) -> str:
        """Join the `fixed` parts, each with whether it is required, and then any `further` ones.

        `least` and `most` count all the parts. Lowering leaves them only where none is optional.
        """
        # Built from the end, in two forms: for when a part has been written, and when none has.
        later = first = '""'
        least = max(least - len(fixed), 0)
        if further and (most is None or most > len(fixed)):
            step = self._named(f'", " {further}')

            def steps(taken: int) -> str:
                upper = "" if most is None else most - len(fixed) - taken
                return '""' if upper == 0 else f"{step}{{{max(least - taken, 0)},{upper}}}"

            later = self._named(steps(0))
            first = self._named(f"{further} {steps(1)}" + ("" if least else ' | ""'))
        for part, is_required in reversed(fixed):
            first = self._named(f"{part} {later}" + ("" if is_required else f" | {first}"))
            later = self._named(f'", " {part} {later}' + ("" if is_required else f" | {later}"))
        return first


def _literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", r"\u007f")
