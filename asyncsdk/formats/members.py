"""Turns a tool call's arguments into JSON, where they are written as tags or as in Python."""

import ast
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from asyncsdk.formats.tool_calls import BARE_KEY, Members, ToolCallFormat

_PYTHON_STRING = r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'"""
_SCALAR = r"-?\d[\d.eE+-]*|true|false|null|True|False|None"
_NEVER = "(?!)"
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}
_TYPE_NAMES: dict[type, set[str]] = {
    str: {"string"},
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"number"},
    list: {"array"},
    dict: {"object"},
    type(None): {"null"},
}


def read_members(
    text: str, format: ToolCallFormat, schema: Mapping[str, Any]
) -> tuple[str, str] | None:
    """Return the arguments as JSON, and the text after them. `None` if they are unfinished."""
    members = format.members
    assert members is not None
    endings = tuple(filter(None, (format.closing, format.separator)))
    if text.startswith(tuple(members.empty + ending for ending in endings)):
        return "{}", text.removeprefix(members.empty)
    assigns = "|".join(map(re.escape, filter(None, (members.assign_text, members.assign))))
    written, before = [], members.first
    while key := re.match(f"{re.escape(before)}(.+?)({assigns})", text):
        text = text[key.end() :]
        if members.value_end:
            raw, is_whole, text = text.partition(members.value_end)
            if not is_whole:
                return None
            is_text = key[2] != members.assign
            value = _string(raw) if is_text else _bare_value(raw, members, schema, key[1])
        else:
            value, text = _literal(text, members.quote)
            if not value:
                return None
        written.append(f"{_string(key[1])}: {value}")
        if text.startswith(tuple(members.last + ending for ending in endings)):
            return f"{{{', '.join(written)}}}", text.removeprefix(members.last)
        before = members.between
    return None


def _bare_value(raw: str, members: Members, schema: Mapping[str, Any], key: str) -> str:
    """With no quotes, only the schema can tell whether `3` or `null` is a string."""
    literal, rest = _literal(raw, members.quote)
    try:
        value = json.loads(literal)
    except (ValueError, RecursionError):
        return _string(raw)
    if rest or isinstance(value, str):
        return _string(raw)
    if members.assign_text != members.assign:  # This format would have marked a string.
        return literal
    declared = [
        branch.get("properties", {}).get(key, branch.get("additionalProperties", True))
        for branch in _alternatives(schema, schema)
    ]
    can_be_text = any(_has_type(raw, each, schema) for each in declared)
    is_literal = not can_be_text or any(_has_type(value, each, schema) for each in declared)
    return literal if is_literal else _string(raw)


def _alternatives(schema: Any, root: Any, depth: int = 16) -> Iterator[Mapping[str, Any]]:
    """Follow references and unions to the schemas that state a type, or that allow anything."""
    if schema is True:
        yield {}
    if not isinstance(schema, Mapping) or not depth:
        return
    branches = [
        branch for keyword in ("anyOf", "oneOf", "allOf") for branch in schema.get(keyword, ())
    ]
    if isinstance(reference := schema.get("$ref"), str):
        target = root
        for name in reference.split("/")[1:]:
            target = target.get(name) if isinstance(target, Mapping) else None
        branches.append(target)
    if not branches or schema.keys() & {"type", "properties"}:
        yield schema
    if "type" not in schema or schema["type"] == "object":
        for branch in branches:
            yield from _alternatives(branch, root, depth - 1)


def _has_type(value: object, schema: Any, root: Any) -> bool:
    for branch in _alternatives(schema, root):
        if "enum" in branch or "const" in branch:
            if value in branch.get("enum", [branch.get("const")]):
                return True
            continue
        stated = branch.get("type")
        names = [stated] if isinstance(stated, str) else stated
        if names is not None and _TYPE_NAMES[type(value)].isdisjoint(names):
            continue
        items = value if isinstance(value, list) else ()
        if all(_has_type(item, branch.get("items") or True, root) for item in items):
            return True
    return False


def _literal(text: str, quote: str) -> tuple[str, str]:
    """Return the value that starts a text, as JSON, and the rest. No JSON if it is unfinished."""
    if quote:
        string = f"{re.escape(quote)}.*?{re.escape(quote)}"
        bare_key = f"(?<=[{{,]){BARE_KEY}(?=:)"
    else:
        string, bare_key = _PYTHON_STRING, _NEVER
    token = re.compile(rf"({string})|({bare_key})|{_SCALAR}|[\[\]{{}}]|[,:] ?", re.DOTALL)
    pieces, depth, offset = [], 0, 0
    while found := token.match(text, offset):
        piece, offset = found[0], found.end()
        depth += (piece in ("[", "{")) - (piece in ("]", "}"))
        if found[1]:
            pieces.append(_string_as_json(piece, quote))
        elif found[2]:
            pieces.append(_string(piece))
        elif piece[0] in ",:":
            pieces.append(f"{piece[0]} ")
        else:
            pieces.append(_PYTHON_WORDS.get(piece, piece))
        if depth <= 0:
            return "".join(pieces), text[offset:]
    return "", text


def _string_as_json(written: str, quote: str) -> str:
    if quote:
        return _string(written[len(quote) : -len(quote)])
    try:
        return written if written[0] == '"' else _string(ast.literal_eval(written))
    except (SyntaxError, ValueError):  # It is a bare string that only looks like a literal.
        return written


def _string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
