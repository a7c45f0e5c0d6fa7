"""The prompt, as the text that values are copied from."""

import re
from collections.abc import Iterator

WORD = re.compile(rb"[A-Za-z0-9\x80-\xff]+")
# A word, with the one sign or the spaces that lead to it; or else a sign on its own.
_PIECE = re.compile(rb"(?: +|[^\s\w\x80-\xff]|_)?%s|[\s\S]" % WORD.pattern)
_MOST_CANDIDATES = 48
_NEARBY = 320


class Source:
    def __init__(self, text: bytes) -> None:
        self.text = text
        self._folded = text.lower()
        self._found: dict[int, int] = {}
        """For each value's offset in the output, where in the prompt it seems to start."""

    def locate(self, value: bytes, offset: int) -> int | None:
        """Where the prompt goes on after the start of a value, which is at `offset` of the output.

        Of several places, the likeliest is unused, in the same case, and soon after the last one.
        """
        earlier = self._earlier(offset)
        last = earlier[-1] if earlier else -1

        def rank(at: int) -> tuple[bool, bool, bool, int]:
            is_recent = at >= len(self.text) - _NEARBY
            is_next = at > last if earlier else is_recent
            return at in earlier, not self.text.startswith(value, at), not is_next, abs(at - last)

        best = min(self._word_starts(value.lower()), key=rank, default=None)
        if best is None:
            self._found.pop(offset, None)
            return None
        self._found[offset] = best
        return best + len(value)

    def openings(self, offset: int) -> Iterator[tuple[bytes, bytes]]:
        """Unused words that a new value may begin with, each with what stands around it."""
        earlier = self._earlier(offset)
        start = max(0, (earlier[-1] if earlier else len(self.text)) - _NEARBY)
        before = b""
        for word in WORD.finditer(self.text, start, start + 2 * _NEARBY):
            if word.start() not in earlier:
                signs = self.text[word.start() - 1 : word.start()] + self.text[word.end() :][:1]
                is_plain = before.islower() and signs.startswith(b" ")
                yield word[0], (before if is_plain else b"") + signs + outline(word[0])
            before = word[0]

    def piece(self, at: int) -> bytes:
        return piece_of(self.text, at)

    def _earlier(self, offset: int) -> list[int]:
        return [at for start, at in self._found.items() if start < offset]

    def _word_starts(self, folded: bytes) -> Iterator[int]:
        at = len(self._folded)
        for _ in range(_MOST_CANDIDATES):
            at = self._folded.rfind(folded, 0, at + len(folded) - 1)
            if at < 0:
                return
            if not (at and WORD.match(self._folded, at - 1, at)):
                yield at


def piece_of(text: bytes, at: int) -> bytes:
    found = _PIECE.match(text, at)
    return found[0] if found else b"\n"


def outline(piece: bytes) -> bytes:
    """A piece, with its word reduced to the kind of its first letter."""

    def kind(word: re.Match[bytes]) -> bytes:
        first = word[0][:1]
        return b"0" if first.isdigit() else b"A" if first.isupper() else b"a"

    return WORD.sub(kind, piece)[:4]
