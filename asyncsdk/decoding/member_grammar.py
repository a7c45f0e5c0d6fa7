"""Writes the grammar of a tool's arguments, for formats in which they are not one JSON object."""

import json
import re
from collections.abc import Iterator

from asyncsdk.formats.tool_calls import BARE_KEY, Members
from asyncsdk.schemas.json.as_grammar import GrammarWriter, length_count, literal, pattern_terminals
from asyncsdk.schemas.json.lowering import any_value
from asyncsdk.schemas.json.shapes import QUOTED, dumps
from asyncsdk.schemas.json.subschemas import JsonSchema, definition_name
from asyncsdk.schemas.programs import Program

ANY = "/(?s:.*)/"
_NAME = r"/[\w.-]+/"
_PYTHON_TEXT = r"/([^\x27\x5c\x00-\x1f]|\x5c[\x22\x27\x5cnrt])*/"
_PLAIN_PYTHON_TEXT = r"/[^\x27\x5c\x00-\x1f]*/"
_WORDS = {True: '"true" | "True"', False: '"false" | "False"', None: '"null" | "None"'}
_FREE_STRING = {"type": "string"}
_ANY_VALUE = any_value({})


def members_lark(program: Program, members: Members) -> str:
    """Write the arguments of one tool, given its lowered JSON Schema, in llguidance's Lark."""
    schema = json.loads(program.text)
    writer = _MembersWriter(members, schema.get("$defs", {}), program.source)
    rules = {"start": writer.arguments(schema), "anything": writer.value(_ANY_VALUE)}
    return writer.grammar(rules, schema)


def by_character(text: str) -> str:
    """Write a fixed text as one literal for each character.

    llguidance's lexer is greedy. It would follow one whole text too far to take another.
    """
    return " ".join(map(literal, text)) or '""'


def _up_to(end: str, text: str) -> str:
    """Return a terminal's body for a text and then `end`, which the text does not hold."""
    return f"(({text}) {literal(end)}) & ~({ANY} {literal(end)} /(?s:.+)/)"


class _MembersWriter(GrammarWriter):
    """Writes values in the notation that `members` describes."""

    def __init__(self, members: Members, definitions: JsonSchema, source: str | None) -> None:
        super().__init__(source)
        self._members = members
        self._definitions = definitions
        if members.quote:
            self.comma = '","'

    def arguments(self, schema: JsonSchema) -> str:
        return " | ".join(map(self._arguments_of, self._options(schema)))

    def value(self, schema: JsonSchema | bool) -> str:
        if isinstance(schema, bool) or not schema.keys() - {"$defs"}:
            return "anything"
        quote = self._members.quote
        match schema:
            case {"type": "string"} if quote:
                text = self.named(_up_to(quote, self._text_rules(schema)), "TEXT")
                return self.named(f"{literal(quote)} {text}", "STRING")
            case {"type": "string"}:
                rules = [_PLAIN_PYTHON_TEXT, self._text_rules(schema)]
                single = self._single_quoted([_PYTHON_TEXT] if schema == _FREE_STRING else rules)
                return self.named(f"{super().value(schema)} | {single}")
            case {"type": "boolean"}:
                allowed = schema.get("enum", (True, False))
                return self.named(" | ".join(_WORDS[truth] for truth in allowed))
            case {"type": "null"}:
                return self.named(_WORDS[None])
        return super().value(schema)

    def key(self, name: str) -> str:
        if quote := self._members.quote:
            return literal(f"{name}:" if re.fullmatch(BARE_KEY, name) else f"{quote}{name}{quote}:")
        return self.named(f'({literal(dumps(name))} | {literal(repr(name))}) ": "')

    def other_key(self, rules: list[str]) -> str:
        if quote := self._members.quote:
            bare = self.named(" & ".join([f"/{BARE_KEY}/", *rules]), "KEY")
            quoted = self.named(_up_to(quote, " & ".join(rules)), "TEXT")
            return self.named(f'({bare} | {by_character(quote)} {quoted}) ":"')
        single = self._single_quoted([_PLAIN_PYTHON_TEXT, *rules])
        return self.named(f'{super().other_key(rules)} | {single} ": "')

    def declared(self, schema: JsonSchema) -> list[tuple[str, JsonSchema | bool]]:
        declared = super().declared(schema)
        if self._members.is_sorted:
            declared.sort(key=lambda member: member[0].lower())
        return declared

    def _single_quoted(self, rules: list[str]) -> str:
        return self.named(f'"\'" ({" & ".join(rules)}) "\'"', "STRING")

    def _options(self, schema: JsonSchema | bool) -> Iterator[JsonSchema]:
        """Follow references and unions to the schemas that state a type."""
        match schema:
            case {"$ref": str(reference)}:
                yield from self._options(self._definitions[definition_name(reference)])
            case {"anyOf": options}:
                for option in options:
                    yield from self._options(option)
            case dict() if "type" in schema:
                yield schema
            case _:
                yield from self._options(_ANY_VALUE)

    def _arguments_of(self, schema: JsonSchema) -> str:
        members = self._members
        between = by_character(members.between)
        inner = self.members(schema, literal, self._name, self._assigned, between, empty=False)
        options = []
        if inner:
            options.append(f"{by_character(members.first)} {inner} {by_character(members.last)}")
        if not schema.get("required") and not schema.get("minProperties"):
            options.append(by_character(members.empty))
        return " | ".join(options)

    def _name(self, rules: list[str]) -> str:
        """Return a terminal for the name of an argument that is not declared."""
        return self.named(" & ".join([_NAME, *rules]), "KEY")

    def _assigned(self, schema: JsonSchema | bool) -> str:
        """Return a rule for all that follows a key."""
        members = self._members
        if not members.value_end:
            return f"{by_character(members.assign)} {self.value(schema)}"
        options = []
        for option in self._options(schema):
            if option["type"] == "string":
                text = self.named(_up_to(members.value_end, self._text_rules(option)), "TEXT")
                options.append(f"{by_character(members.assign_text)} {text}")
            else:
                end = by_character(members.value_end)
                options.append(f"{by_character(members.assign)} {self.value(option)} {end}")
        return self.named(" | ".join(options))

    def _text_rules(self, schema: JsonSchema) -> str:
        """Return what a string must match, where it is written with no escapes."""
        rules = [f"({' | '.join(map(literal, schema['enum']))})" if "enum" in schema else ANY]
        if count := length_count(schema):
            rules.append(f"/(?s:.{count})/")
        rules += pattern_terminals(schema)
        if QUOTED in schema and self.source_units is not None:
            rules += self.rules_for_run_of(self.source_units)
        return " & ".join(rules)
