"""Facts about a constraint that help the decoder find a short way to end an output."""

from typing import NamedTuple

from asyncsdk.schemas import budget
from asyncsdk.schemas.json import Shape, reachable

_MAX_HINTS = 2048
_MAX_HINT_LENGTH = 2048
_DEFAULT_REACH = 48
_REACH_MARGIN = 16  # For the quotes and separators around a part.


class Hints(NamedTuple):
    """Suggestions for a short ending. They may be wrong, so the matcher checks each one."""

    tails: tuple[bytes, ...] = ()
    """Shortest ways to finish an object, each from just inside the quotes of a required key."""
    examples: tuple[bytes, ...] = ()
    """Short matches of patterns."""
    reach: int = _DEFAULT_REACH
    """The most that one token can add to the shortest ending, in bytes."""
    optional_keys: int = 0
    """How many declared keys an ending may leave out."""
    is_pattern: bool = False
    value_end: bytes = b""
    """For tool calls that are not JSON: the text that ends a string."""
    after_values: bytes = b""
    """For such calls: the text that follows their last value."""


def hints_for_example(example: str) -> Hints:
    """Return the hints for a pattern, given a short text that matches it."""
    return Hints(examples=(example.encode()[-_MAX_HINT_LENGTH:],), is_pattern=True)


def hints_for_shape(root: Shape) -> Hints:
    """Return the hints for a rewritten JSON Schema."""
    tails: dict[str, None] = {}
    examples: dict[str, None] = {}
    reach = optional_keys = 0
    for shape in reachable(root):
        if shape.kind == "object" and len(tails) < _MAX_HINTS:
            tail = "}"
            for member in reversed(shape.required_member_examples()):
                tail = (member + (tail if tail == "}" else f", {tail}"))[:_MAX_HINT_LENGTH]
                tails[tail[1:]] = None
                budget.spend(len(tail))
        if shape.patterns and shape.example and len(examples) < _MAX_HINTS:
            examples[shape.example[1:]] = None
        reach = max(reach, _longest_optional_part(shape))
        optional_keys += len(shape.properties.keys() - shape.required)
    return Hints(
        tuple(sorted((tail.encode() for tail in tails), key=len)),
        tuple(example.encode() for example in examples),
        reach + _REACH_MARGIN,
        optional_keys,
    )


def _longest_optional_part(shape: Shape) -> int:
    """Measure the parts that the model may leave out. Only those can lengthen the ending."""
    lengths = [
        len(name) + len(child.example or "")
        for name, child in shape.properties.items()
        if name not in shape.required
    ]
    parts = (*shape.options, *shape.prefix, *shape.pattern_properties.values(), shape.rest)
    lengths += [len(part.example or "") for part in parts if part]
    lengths += [len(str(value)) for value in shape.values]
    return max(lengths, default=0)
