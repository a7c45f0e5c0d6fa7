"""Turns arguments that are written as tags, or as in Python, into JSON."""

import ast
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from asyncsdk.formats.calls import BARE_KEY, CallFormat, Members

_PYTHON_STRING = r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'"""
_SCALAR = r"-?\d[\d.eE+-]*|true|false|null|True|False|None"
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
    text: str, format: CallFormat, schema: Mapping[str, Any]
) -> tuple[str, str] | None:
    """Return a call's arguments as JSON, and the text after them. `None` if they are unfinished."""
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
            is_text = key[2] != members.assign
            value = _bare_value(raw, members, schema, key[1], is_text) if is_whole else ""
        else:
            value, text = _literal(text, members.quote)
        if not value:
            return None
        written.append(f"{_string(key[1])}: {value}")
        if text.startswith(tuple(members.last + ending for ending in endings)):
            return f"{{{', '.join(written)}}}", text.removeprefix(members.last)
        before = members.between
    return None


def _bare_value(
    raw: str, members: Members, schema: Mapping[str, Any], key: str, is_text: bool
) -> str:
    """With no quotes, only the schema can tell whether `3` or `null` is a string."""
    literal, rest = _literal(raw, members.quote)
    try:
        value = json.loads(literal)
    except (ValueError, RecursionError):
        return _string(raw)
    if is_text or rest or isinstance(value, str):
        return _string(raw)
    if members.assign_text != members.assign:
        return literal
    declared = [
        part.get("properties", {}).get(key, part.get("additionalProperties", True))
        for part in _alternatives(schema, schema)
    ]
    can_be_text = any(_has_type(raw, each, schema) for each in declared)
    is_literal = not can_be_text or any(_has_type(value, each, schema) for each in declared)
    return literal if is_literal else _string(raw)


def _alternatives(schema: Any, root: Any, depth: int = 16) -> Iterator[Mapping[str, Any]]:
    """Follow references and unions to the schemas that state a type, or that allow anything."""
    if not isinstance(schema, Mapping) or not depth:
        yield from [{}] if schema is True else []
        return
    parts = [part for keyword in ("anyOf", "oneOf", "allOf") for part in schema.get(keyword, ())]
    if isinstance(reference := schema.get("$ref"), str):
        target = root
        for name in reference.split("/")[1:]:
            target = target.get(name) if isinstance(target, Mapping) else None
        parts.append(target)
    if not parts or schema.keys() & {"type", "properties"}:
        yield schema
    if "type" not in schema or schema["type"] == "object":
        for part in parts:
            yield from _alternatives(part, root, depth - 1)


def _has_type(value: object, schema: Any, root: Any) -> bool:
    for part in _alternatives(schema, root):
        if "enum" in part or "const" in part:
            if value in part.get("enum", [part.get("const")]):
                return True
            continue
        stated = part.get("type")
        names = [stated] if isinstance(stated, str) else stated
        items = value if isinstance(value, list) else ()
        if (names is None or not _TYPE_NAMES[type(value)].isdisjoint(names)) and all(
            _has_type(item, part.get("items") or True, root) for item in items
        ):
            return True
    return False


def _literal(text: str, quote: str) -> tuple[str, str]:
    """Return the value that starts a text, as JSON, and the rest. No JSON if it is unfinished."""
    string = f"{re.escape(quote)}.*?{re.escape(quote)}" if quote else _PYTHON_STRING
    bare_key = f"(?<=[{{,]){BARE_KEY}(?=:)" if quote else "(?!)"
    token = re.compile(rf"({string})|({bare_key})|{_SCALAR}|[\[\]{{}}]|[,:] ?", re.DOTALL)
    parts, depth, offset = [], 0, 0
    while found := token.match(text, offset):
        part, offset = found[0], found.end()
        depth += (part in ("[", "{")) - (part in ("]", "}"))
        if found[1]:
            parts.append(_string_as_json(part, quote))
        elif found[2]:
            parts.append(_string(part))
        else:
            parts.append(f"{part[0]} " if part[0] in ",:" else _PYTHON_WORDS.get(part, part))
        if depth <= 0:
            return "".join(parts), text[offset:]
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
