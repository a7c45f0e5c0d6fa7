"""Describes a constraint to the model, in as few tokens as will do."""

from collections.abc import Iterable

from asyncsdk.schemas.document import Document
from asyncsdk.schemas.rewriting import rewrite
from asyncsdk.schemas.shapes import Shape, dumps

_MOST_CHARACTERS = 4000
_MOST_VALUES = 60
# Small models copy some placeholders as their answer: "<string>" anywhere, and this one in a list
# or beside null.
_BLANK = '"..."'
_SIGNS = {"minimum": ">=", "maximum": "<=", "exclusiveMinimum": ">", "exclusiveMaximum": "<"}


def describe_schema(document: Document) -> str:
    """A skeleton of the answer, laid out as the answer will be, then the fields' descriptions."""
    root, _ = rewrite(document)
    text = ""
    for depth in (12, 6, 4, 3, 2, 1):  # A large schema loses its inner levels.
        sketch = _Sketch(depth)
        text = "\n".join([f"Answer in JSON: {sketch.draw(root, '', ())}", *sketch.notes])
        if sketch.room > 0 and len(text) <= _MOST_CHARACTERS:
            break
    return text[:_MOST_CHARACTERS]


def describe_choice(options: Iterable[str]) -> str | None:
    text = f"Answer with one of: {', '.join(options)}"
    return text if len(text) <= _MOST_CHARACTERS else None


class _Sketch:
    def __init__(self, depth: int) -> None:
        self.notes: dict[str, None] = {}
        self.room = _MOST_CHARACTERS // 4
        self._depth = depth

    def draw(self, shape: Shape, name: str, above: tuple[Shape, ...]) -> str:
        self.room -= 1
        if shape.description and shape.description.strip():
            note = " ".join(shape.description.split())
            self.notes[f"{name}: {note}" if name else note] = None
        nested = shape.kind in ("object", "array", "union")
        depth = sum(it.kind == "object" for it in above)
        if nested and (shape in above or depth >= self._depth or self.room < 0):
            return {"object": "{...}", "array": "[...]"}.get(shape.kind, "...")
        above = (*above, shape)
        match shape.kind:
            case "union":
                drawn = (self.draw(option, name, above) for option in shape.options)
                return " or ".join({"string" if it == _BLANK else it: None for it in drawn})
            case "enum":
                more = ["..."] if shape.values[_MOST_VALUES:] else []
                return "|".join([*map(dumps, shape.values[:_MOST_VALUES]), *more])
            case "array":
                items = [self.draw(item, name, above) for item in shape.prefix]
                if shape.rest:
                    items.append(self.draw(shape.rest, name, above))
                if items == [_BLANK] and shape.rest:
                    return '["first", "second", ...]'
                return f"[{', '.join(items)}]"
            case "object":
                members = [
                    f"{dumps(key)}: {self.draw(value, f'{name}.{key}' if name else key, above)}"
                    for key, value in shape.properties.items()
                ]
                others = [*shape.patterned.values(), *filter(None, [shape.rest])]
                members += [f"key: {self.draw(value, name, above)}" for value in others]
                return f"{{{', '.join(members)}}}"
            case "string":
                return (shape.format or _BLANK).removeprefix("iso-").removeprefix("local-")
        limits = [f" {_SIGNS[key]} {it}" for key, it in shape.bounds.items() if key in _SIGNS]
        return shape.kind + " and".join(limits)
