"""Describes a constraint to the model, in few tokens. The wording was chosen by measured F1."""

import re
from collections.abc import Iterable, Iterator

from asyncsdk.schemas.json import Shape, dumps

_MAX_CHARACTERS = 4000
_MAX_EXAMPLES = 3
# Small models copy some placeholders as their answer. They copy "<string>" anywhere. They copy
# this one in a list or a union, so it is replaced there.
_STRING_PLACEHOLDER = '"..."'
_SIGNS = {"minimum": ">=", "maximum": "<=", "exclusiveMinimum": ">", "exclusiveMaximum": "<"}
_LAYOUTS = {"date": '"YYYY-MM-DD"', "time": '"HH:MM:SS"', "date-time": '"YYYY-MM-DDTHH:MM:SS"'}
_PLAIN_MEMBER = re.compile(r"[^,\n]+")
_USE_NULL = "Use null for what the text does not say."


def describe_schema(root: Shape) -> str:
    """Return an outline in the answer's own layout, followed by notes on its fields."""
    text = ""
    for depth in (12, 6, 4, 3, 2, 1):  # A large schema loses its inner levels.
        outline = _Outline(depth)
        text = outline.describe(root)
        if outline.shapes_left > 0 and len(text) <= _MAX_CHARACTERS:
            break
    return text[:_MAX_CHARACTERS]


def describe_choice(options: Iterable[str]) -> str | None:
    """List the options, or return `None` if the list would be too long."""
    text = f"Answer with one of: {', '.join(options)}"
    return text if len(text) <= _MAX_CHARACTERS else None


class _Outline:
    """Draws a shape down to a depth, and collects the notes on the way."""

    def __init__(self, max_depth: int) -> None:
        self.shapes_left = _MAX_CHARACTERS // 4
        """How many more shapes may be drawn. Shared shapes could otherwise multiply."""
        self._max_depth = max_depth
        self._notes: dict[str, None] = {}
        self._members: dict[str, dict[str, None]] = {}
        """Those of each field's enum. The models of a union may share a field."""
        self._has_nullable_field = False

    def describe(self, root: Shape) -> str:
        lines = [f"Answer in JSON: {self._draw(root, '', ())}", *self._notes, *self._member_notes()]
        if self._has_nullable_field:
            lines.append(_USE_NULL)
        fields = root.properties.values()
        if fields and all(map(_is_nullable, fields)):
            # Told to use null, a small model fills every field all the same. It has to see one.
            lines.append(f"\nText: Hello.\nJSON: {dumps(dict.fromkeys(root.properties))}")
            if not root.rest and all(map(_is_text_or_null, fields)):
                lines[0] = "Answer in JSON."  # The outline would add only placeholders to fill.
        return "\n".join(lines)

    def _draw(self, shape: Shape, name: str, ancestors: tuple[Shape, ...]) -> str:
        """Draw the shape of the field that has the dotted `name`."""
        self.shapes_left -= 1
        self._add_notes(shape, name)
        depth = sum(ancestor.kind == "object" for ancestor in ancestors)
        if shape.is_nested and (
            shape in ancestors or depth >= self._max_depth or self.shapes_left < 0
        ):
            return {"object": "{...}", "array": "[...]"}.get(shape.kind, "...")
        ancestors = (*ancestors, shape)
        match shape.kind:
            case "union":
                return self._draw_union(shape, name, ancestors)
            case "enum":
                return self._draw_enum(shape, name)
            case "array":
                items = [self._draw(item, name, ancestors) for item in shape.prefix]
                if shape.rest:
                    items.append(self._draw(shape.rest, name, ancestors))
                if items == [_STRING_PLACEHOLDER] and shape.rest:
                    return '["first", "second", ...]'
                return f"[{', '.join(items)}]"
            case "object":
                prefix = name and f"{name}."
                members = [
                    f"{dumps(key)}: {self._draw(value, prefix + key, ancestors)}"
                    for key, value in shape.properties.items()
                ]
                others = [*shape.pattern_properties.values(), *filter(None, [shape.rest])]
                members += [f"key: {self._draw(value, name, ancestors)}" for value in others]
                return f"{{{', '.join(members)}}}"
            case "string" if shape.format and not shape.quoted:
                format = shape.format.removeprefix("iso-").removeprefix("local-")
                return _LAYOUTS.get(format, format)
            case "string":
                return _STRING_PLACEHOLDER
        bounds = [f" {_SIGNS[key]} {bound}" for key, bound in shape.bounds.items() if key in _SIGNS]
        return shape.kind + " and".join(bounds)

    def _draw_union(self, shape: Shape, name: str, ancestors: tuple[Shape, ...]) -> str:
        filled = [option for option in shape.options if option.kind != "null"]
        self._has_nullable_field |= bool(name) and _is_nullable(shape)
        if name and len(filled) == 1 and filled[0].kind in ("string", "enum"):
            return self._draw(filled[0], name, ancestors)
        needs_names = sum(option.kind == "object" for option in filled) > 1
        drawn = []
        for option in shape.options:
            text = self._draw(option, name, ancestors)
            title = f"{option.title} " if needs_names and option.title else ""
            drawn.append(title + ("string" if text == _STRING_PLACEHOLDER else text))
        return " or ".join(dict.fromkeys(drawn))

    def _draw_enum(self, shape: Shape, name: str) -> str:
        """A model takes the first member from a list in the outline, so a field's go in a note."""
        if name and len(shape.values) > 1 and all(isinstance(each, str) for each in shape.values):
            self._members.setdefault(name, {}).update(dict.fromkeys(shape.values))
            return _STRING_PLACEHOLDER
        members = "|".join(map(dumps, shape.values))
        return members if len(members) <= _MAX_CHARACTERS // 2 else "..."

    def _member_notes(self) -> Iterator[str]:
        """List each enum whole or not at all, since a part of a list would favour that part."""
        room = _MAX_CHARACTERS // 2
        for name, members in self._members.items():
            spelled = (each if _PLAIN_MEMBER.fullmatch(each) else dumps(each) for each in members)
            if len(note := f"{name} is one of: {', '.join(spelled)}.") <= room:
                room -= len(note)
                yield note

    def _add_notes(self, shape: Shape, name: str) -> None:
        note = shape.description or ""
        if shape.given_examples:
            note += f" (such as {' or '.join(map(dumps, shape.given_examples[:_MAX_EXAMPLES]))})"
        if note := _one_line(note):
            self._notes[f"{name}: {note}" if name else note] = None


def _is_nullable(shape: Shape) -> bool:
    return any(option.kind == "null" for option in shape.options)


def _is_text_or_null(union: Shape) -> bool:
    return all(
        option.kind == "null" or (option.kind == "string" and (option.quoted or not option.format))
        for option in union.options
    )


def _one_line(text: str) -> str:
    return " ".join(text.split())
