"""Writes a lowered JSON Schema in llguidance's Lark, for two rules that its JSON cannot express.

A quote needs a terminal made from the source. A negative multiple needs a minus sign in front of a
number, since its `multipleOf` takes none. So the arrays and objects become rules, and each other
scalar stays a schema.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from asyncsdk.schemas.json import numbers
from asyncsdk.schemas.json.shapes import QUOTED, QUOTED_KEYS, dumps
from asyncsdk.schemas.json.subschemas import JsonSchema, definition_name, walk
from asyncsdk.schemas.source import Source
from asyncsdk.types.messages import NOT_TEXT

LAYOUT: Any = {"item_separator": ", ", "key_separator": ": ", "whitespace_flexible": False}
"""The one JSON layout that every backend writes, as llguidance's options."""
_PLAIN_TEXT = r"/[^\x22\x5c\x00-\x1f]*/"
# Only the escapes that a key needs, so that a declared key has no second spelling.
_ANY_TEXT = r"/([^\x22\x5c\x00-\x1f]|\x5c[\x22\x5cbfnrt])*/"
_QUOTABLE = f"/[^ {NOT_TEXT}]([^{NOT_TEXT}]*[^ {NOT_TEXT}])?/"
_ONE_CHARACTER = r"([^\x5c]|\x5c[^u]|\x5cu....)"
_SIMPLE_KEYWORDS = {
    *("type", "enum", "const", "anyOf", "$ref", "$defs"),
    *("properties", "required", "additionalProperties", "minProperties", "maxProperties"),
    *("items", "prefixItems", "minItems", "maxItems"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
}


def has_negative_multiples(schema: JsonSchema) -> bool:
    """Whether a lowered schema has a `multipleOf` that a negative number satisfies."""
    return any(
        "multipleOf" in part and numbers.has_value(numbers.split_by_sign(part)[1])
        for part in walk(schema)
    )


def has_quotes(schema: JsonSchema) -> bool:
    return any(QUOTED in part or QUOTED_KEYS in part for part in walk(schema))


def has_only_simple_strings(schema: JsonSchema) -> bool:
    """Whether each string is either free or one of a list, and its start tells which.

    It does not in a union of several kinds, nor for the key of an object that has declared keys and
    allows others.
    """
    return all(
        part.keys() <= _SIMPLE_KEYWORDS
        and not ("properties" in part and part.get("additionalProperties") is not False)
        and sum(map(_may_hold_a_string, part.get("anyOf", ()))) <= 1
        for part in walk(schema)
    )


def _may_hold_a_string(schema: Any) -> bool:
    kind = schema.get("type") if isinstance(schema, dict) else None
    return kind not in ("null", "boolean", "integer", "number")


def as_lark(schema: JsonSchema, source: str | None = None) -> str:
    """Write a lowered schema.

    Without a `source`, a quote is any string.
    """
    writer = GrammarWriter(source)
    return writer.grammar({"start": writer.value(schema)}, schema)


class GrammarWriter:
    """Writes JSON. A subclass may write the same values in another notation."""

    comma = '", "'

    def __init__(self, source: str | None) -> None:
        self._names: dict[str, str] = {}
        """The name of each rule or terminal, by its body."""
        self.source_units = None if source is None else Source(source).units()
        self._quote_rules: list[str] = []
        """What the text of a quote must match, as it is written inside a JSON string."""
        if (units := self.source_units) is not None:
            escaped = {unit: dumps(unit)[1:-1] for unit in set(units)}
            self._quote_rules = self.rules_for_run_of([escaped[unit] for unit in units])

    def grammar(self, rules: Mapping[str, str], root: JsonSchema) -> str:
        """Join some rules, the root's definitions, and all that they name."""
        definitions = {name: self.value(body) for name, body in root.get("$defs", {}).items()}
        named = {name: body for body, name in self._names.items()}
        return "\n".join(
            f"{name}: {body}" for name, body in {**rules, **definitions, **named}.items()
        )

    def value(self, schema: JsonSchema | bool) -> str:
        """Return the name of a rule for the schema's values."""
        match schema:
            case bool():
                return self._embedded({})
            case {"$ref": str(reference)}:
                return definition_name(reference)
            case {"anyOf": options}:
                return self.named(" | ".join(map(self.value, options)))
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
                return self.named(" | ".join(signed))
        return self._embedded(schema)

    def _embedded(self, schema: JsonSchema) -> str:
        return self.named(f"%json {json.dumps(schema | {'x-guidance': LAYOUT})}")

    def named(self, body: str, prefix: str = "r") -> str:
        return self._names.setdefault(body, f"{prefix}{len(self._names)}")

    def _string(self, rules: list[str]) -> str:
        return self.named(f'"\\"" ({" & ".join(rules)}) "\\""', "STRING")

    def rules_for_run_of(self, units: list[str]) -> list[str]:
        """Return the terminals that hold a text to a quotable run of the units."""
        runs = json.dumps({"substring_chunks": units})
        return [self.named(f"%regex {runs}", "SOURCE"), _QUOTABLE]

    def _quote(self, schema: JsonSchema) -> str:
        rules = list(self._quote_rules)
        if count := length_count(schema):
            rules.append(f"/{_ONE_CHARACTER}{count}/")
        for pattern in pattern_terminals(schema):
            rules += [_PLAIN_TEXT, pattern]  # A pattern describes the text with no escapes.
        return self._string(rules)

    def _array(self, schema: JsonSchema) -> str:
        prefix = [(self.value(item), True) for item in schema.get("prefixItems", ())]
        further = self.value(schema["items"]) if schema.get("items", True) is not False else None
        least, most = schema.get("minItems", 0), schema.get("maxItems")
        items = self._sequence(prefix, further, least, most, self.comma)
        return self.named(f'"[" {items} "]"')

    def _object(self, schema: JsonSchema) -> str:
        members = self.members(schema, self.key, self.other_key, self.value, self.comma)
        return self.named(f'"{{" {members} "}}"')

    def members(
        self,
        schema: JsonSchema,
        key: Callable[[str], str],
        other_key: Callable[[list[str]], str],
        value: Callable[[JsonSchema | bool], str],
        comma: str,
        *,
        empty: bool = True,
    ) -> str:
        """Join an object's members, given the functions that write their keys and values."""
        required = set(schema.get("required", ()))
        fixed = [
            (f"{key(name)} {value(child)}", name in required)
            for name, child in self.declared(schema)
        ]
        others = [f"{other_key(rules)} {value(child)}" for rules, child in self._undeclared(schema)]
        further = self.named(" | ".join(others)) if others else None
        least, most = schema.get("minProperties", 0), schema.get("maxProperties")
        return self._sequence(fixed, further, least, most, comma, empty=empty)

    def declared(self, schema: JsonSchema) -> list[tuple[str, JsonSchema | bool]]:
        return [member for member in schema.get("properties", {}).items() if member[1] is not False]

    def _undeclared(self, schema: JsonSchema) -> Iterator[tuple[list[str], JsonSchema | bool]]:
        """Yield the rules for each other kind of key, with the schema of its values."""
        key_rules = [f"~{literal(dumps(key)[1:-1])}" for key in schema.get("properties", {})]
        if QUOTED_KEYS in schema:
            key_rules += self._quote_rules
        for pattern, child in schema.get("patternProperties", {}).items():
            keys = _terminal(pattern)
            yield [_PLAIN_TEXT, keys, *key_rules], child
            key_rules.append(f"~{keys}")
        if (child := schema.get("additionalProperties", True)) is not False:
            yield [_ANY_TEXT, *key_rules], child

    def key(self, name: str) -> str:
        return f'{literal(dumps(name))} ": "'

    def other_key(self, rules: list[str]) -> str:
        return f'{self._string(rules)} ": "'

    def _sequence(
        self,
        fixed: list[tuple[str, bool]],
        further: str | None,
        least: int,
        most: int | None,
        comma: str,
        *,
        empty: bool = True,
    ) -> str:
        """Join the `fixed` parts, each with whether it is required, and then any `further` ones.

        `least` and `most` count all the parts. Lowering leaves them only where none is optional.
        Without `empty` there must be a part, and no rule is returned if there cannot be one.
        """
        # Built from the end, in two forms: for when a part has been written, and when none has.
        later, first = '""', '""' if empty else ""
        least = max(least - len(fixed), 0)

        def either(rule: str, other: str) -> str:
            return self.named(f"{rule} | {other}" if other else rule)

        if further and (most is None or most > len(fixed)):
            step = self.named(f"{comma} {further}")

            def steps(taken: int) -> str:
                upper = "" if most is None else most - len(fixed) - taken
                return '""' if upper == 0 else f"{step}{{{max(least - taken, 0)},{upper}}}"

            later = self.named(steps(0))
            first = either(f"{further} {steps(1)}", "" if least else first)
        for part, is_required in reversed(fixed):
            first = either(f"{part} {later}", "" if is_required else first)
            later = either(f"{comma} {part} {later}", "" if is_required else later)
        return first


def length_count(schema: JsonSchema) -> str | None:
    """Return a string's limits on length as the count of a repeat, such as `{2,5}`."""
    if "minLength" not in schema and "maxLength" not in schema:
        return None
    return f"{{{schema.get('minLength', 0)},{schema.get('maxLength', '')}}}"


def pattern_terminals(schema: JsonSchema) -> list[str]:
    """Return a terminal for each of a string's patterns."""
    parts = (schema, *schema.get("allOf", ()))
    return [_terminal(part["pattern"]) for part in parts if "pattern" in part]


def _terminal(pattern: str) -> str:
    return f"/{pattern[1:-1]}/"  # Without its anchors.


def literal(text: str) -> str:
    """Write a text as a string of Lark."""
    return dumps(text).replace("\x7f", r"\u007f")
