"""What a model writes around its answer: a thought before it, and the template's own markers.

The mask and the reader both follow `Framing.advance`, so they agree on where the answer starts.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

CONTROL = b"\xff"
"""Starts a control token's bytes. UTF-8 never holds it, so no text can pass for that token."""
_BLANK_LINES = (b"\n\n", b"\n", b"")

Phase = Literal["start", "thought", "after_thought", "answer"]


class Place(NamedTuple):
    phase: Phase
    pending: bytes = b""
    """The last bytes written, if they may turn out to be part of a marker."""


class Move(NamedTuple):
    """The place after a token, and the bytes that are now known to be thought or answer."""

    place: Place
    thought: bytes = b""
    answer: bytes = b""


@dataclass(frozen=True)
class Framing:
    """The markers of one turn. The model may leave out all but the end of a thought it has begun.

    Attributes:
        opening: Starts a thought. Empty if the model may not start one.
        closing: Ends a thought.
        ends_line: Whether the model ends its thought's last line before `closing`.
        is_open: Whether the prompt has started the thought.
        skips_lines: Whether a blank line may come first, as it always may after a thought.
        lead: Comes before an answer that follows no thought.
        lead_after_thought: Comes between a thought and the answer.
        tail: Comes after the answer.
        variants: Other openings (true) and leads (false), which may also follow a thought.
        tokens: The ids of the control tokens in these markers.
    """

    opening: str = ""
    closing: str = ""
    ends_line: bool = False
    is_open: bool = False
    skips_lines: bool = False
    lead: str = ""
    lead_after_thought: str = ""
    tail: str = ""
    variants: Mapping[str, bool] = field(default_factory=dict)
    tokens: Mapping[str, int] = field(default_factory=dict)

    @property
    def start(self) -> Place:
        if self.is_open:
            return Place("thought")
        return Place("start" if self.opening or self.lead or self.skips_lines else "answer")

    @cached_property
    def pieces(self) -> dict[int, bytes]:
        """The bytes that stand for each control token."""
        return {id_: CONTROL + name.encode() for name, id_ in self.tokens.items()}

    @cached_property
    def closing_bytes(self) -> bytes:
        return self.spelled(self.closing)

    def spelled(self, marker: str) -> bytes:
        """Return a marker's bytes, with its control tokens as in `pieces`."""
        names = b"|".join(re.escape(name.encode()) for name in self.tokens)
        text = marker.encode()
        return re.sub(names, lambda name: CONTROL + name[0], text) if names else text

    def routes(self, phase: Phase) -> Mapping[bytes, Phase]:
        """Return the texts that may come first in a phase, the longest first, and what follows."""
        return self._routes[phase]

    @cached_property
    def _routes(self) -> dict[Phase, dict[bytes, Phase]]:
        def routes(gaps: tuple[bytes, ...], opening: str, lead: str) -> dict[bytes, Phase]:
            opens = {**self.variants, opening: True, lead: False, "": False}
            opens |= {f" {lead}": False} if lead.startswith("<") else {}
            found: dict[bytes, Phase] = {
                gap + self.spelled(marker): "thought" if is_opening else "answer"
                for gap in gaps
                for marker, is_opening in opens.items()
            }
            return dict(sorted(found.items(), key=lambda route: -len(route[0])))

        return {
            "start": routes(_BLANK_LINES if self.skips_lines else (b"",), self.opening, self.lead),
            "after_thought": routes(_BLANK_LINES, "", self.lead_after_thought),
        }

    def advance(self, place: Place, piece: bytes, *, is_last: bool = False) -> Move:
        """Take one token's bytes. With `is_last`, nothing is left pending."""
        text = place.pending + piece
        if place.phase == "answer":
            return Move(place, answer=text)
        if place.phase == "thought":
            thought, closed, rest = text.partition(self.closing_bytes)
            if closed:
                move = self.advance(Place("after_thought"), rest, is_last=is_last)
                return move._replace(thought=thought + b"\n" + move.thought)  # Another may follow.
            end = len(text) if is_last else start_of_partial(text, self.closing_bytes)
            return Move(Place("thought", text[end:]), thought=text[:end])
        routes = self.routes(place.phase)
        if not is_last and any(route != text and route.startswith(text) for route in routes):
            return Move(Place(place.phase, text))
        route = next(filter(text.startswith, routes))
        return self.advance(Place(routes[route]), text.removeprefix(route), is_last=is_last)


def start_of_partial(text: bytes, marker: bytes) -> int:
    """Return the offset from which the text's end is a beginning of the marker, or its length."""
    offset = text.find(marker[:1], max(len(text) - len(marker), 0)) if marker else -1
    while offset >= 0 and not marker.startswith(text[offset:]):
        offset = text.find(marker[:1], offset + 1)
    return len(text) if offset < 0 else offset
