"""Describes a constraint to the model, in few tokens. The wording was chosen by measured F1."""

import re
from collections.abc import Iterable, Iterator, Mapping

from asyncsdk.schemas.json import Shape, dumps
from asyncsdk.schemas.source import single_spaced

_MAX_CHARACTERS = 4000
_MAX_EXAMPLES = 3
# Small models copy some placeholders as their answer. They copy "<string>" anywhere. They copy
# this one in a list or a union, so it is replaced there.
_STRING_PLACEHOLDER = '"..."'
_SIGNS = {"minimum": ">=", "maximum": "<=", "exclusiveMinimum": ">", "exclusiveMaximum": "<"}
_LAYOUTS = {"date": '"YYYY-MM-DD"', "time": '"HH:MM:SS"', "date-time": '"YYYY-MM-DDTHH:MM:SS"'}
_PLAIN_MEMBER = re.compile(r"[^,\n]+")
_USE_NULL = "Use null for what the text does not say."


def _sample(text: str, keys: str, **filled: str) -> tuple[str, dict[str, str | None]]:
    return text, {key: filled.get(key) for key in keys.split()}


_SAMPLES = (
    _sample(
        "send two red lamps to Anna Berg",
        "sender recipient courier item quantity weight colour day",
        recipient="Anna Berg",
        item="lamps",
        quantity="two",
        colour="red",
    ),
    _sample(
        "A van is parked in Mill Lane.",
        "driver cargo vehicle town fine time street",
        vehicle="van",
        street="Mill Lane",
    ),
    _sample(
        "I need a dentist next Friday",
        "specialist patient clinic day age symptom",
        specialist="dentist",
        day="next Friday",
    ),
    _sample(
        "Has The Daily Ledger arrived?",
        "kind publisher title issue language",
        title="The Daily Ledger",
    ),
)


def describe_schema(root: Shape) -> str:
    """Return a line with an outline in the answer's own layout, and then notes on its fields."""
    text = ""
    for depth in (12, 6, 4, 3, 2, 1):  # A large schema loses its inner levels.
        outline = _Outline(depth)
        text = outline.describe(root)
        if outline.shapes_left > 0 and len(text) <= _MAX_CHARACTERS:
            break
    return text[:_MAX_CHARACTERS]


def describe_choice(options: Iterable[str], descriptions: Mapping[str, str]) -> str | None:
    """List the options, unless the list would be too long, and then any descriptions."""
    listed = f"Answer with one of: {', '.join(options)}"
    notes = [f"{option}: {single_spaced(text)}" for option, text in descriptions.items()]
    if len(listed) > _MAX_CHARACTERS:
        return "\n".join(notes) or None
    return "\n".join([listed, *notes])


def with_keys_named(root: Shape, description: str) -> str:
    """Name the keys of a form of texts, whose outline is otherwise mostly placeholders."""
    if root.rest or not root.properties or not all(map(_is_text, root.properties.values())):
        return description
    keys = ", ".join(map(_spelled, root.properties))
    named = description.replace("Answer in JSON:", f"Answer in JSON with the keys {keys}:", 1)
    return named if len(named) <= _MAX_CHARACTERS else description


def beside_examples(root: Shape, description: str, *, are_samples: bool) -> str:
    """Adapt the description of a form whose every field may be null to the examples after it."""
    if not _is_optional_form(root):
        return description
    options = (option for field in root.properties.values() for option in field.options)
    outline_is_only_placeholders = not root.rest and all(
        each.kind == "null" or _is_text(each) or (are_samples and _has_named_members(each))
        for each in options
    )
    if outline_is_only_placeholders:
        description = "Answer in JSON.\n" + description.partition("\n")[2]
    if are_samples:
        return description
    # Beside the caller's examples, this steadies the nulls. Alone, it makes a model fill nothing.
    return f"{description}\n\nText: Hello.\nJSON: {dumps(dict.fromkeys(root.properties))}"


def samples_for(root: Shape) -> tuple[tuple[str, str], ...]:
    """Return texts with their answers, for a schema that is a form whose every field may be null.

    Told to use null, a small model fills every field all the same. Shown only nulls, it fills none.
    Samples with the schema's own keys have their values copied, so these have others.
    """
    if not _is_optional_form(root):
        return ()
    return tuple((text, dumps(value)) for text, value in _SAMPLES)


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
                others = shape.further_children()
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
        if name and _has_named_members(shape):
            self._members.setdefault(name, {}).update(dict.fromkeys(shape.values))
            return _STRING_PLACEHOLDER
        members = "|".join(map(dumps, shape.values))
        return members if len(members) <= _MAX_CHARACTERS // 2 else "..."

    def _member_notes(self) -> Iterator[str]:
        """List each enum whole or not at all, since a part of a list would favour that part."""
        room = _MAX_CHARACTERS // 2
        for name, members in self._members.items():
            if len(note := f"{name} is one of: {', '.join(map(_spelled, members))}.") <= room:
                room -= len(note)
                yield note

    def _add_notes(self, shape: Shape, name: str) -> None:
        note = shape.description or ""
        if shape.given_examples:
            note += f" (such as {' or '.join(map(dumps, shape.given_examples[:_MAX_EXAMPLES]))})"
        if note := single_spaced(note):
            self._notes[f"{name}: {note}" if name else note] = None


def _is_nullable(shape: Shape) -> bool:
    return any(option.kind == "null" for option in shape.options)


def _is_optional_form(root: Shape) -> bool:
    return bool(root.properties) and all(map(_is_nullable, root.properties.values()))


def _is_text(shape: Shape) -> bool:
    return shape.kind == "string" and (shape.quoted or not shape.format)


def _has_named_members(shape: Shape) -> bool:
    return len(shape.values) > 1 and all(isinstance(each, str) for each in shape.values)


def _spelled(member: str) -> str:
    """Quote one member of a list only if it would blur the list."""
    return member if _PLAIN_MEMBER.fullmatch(member) else dumps(member)
