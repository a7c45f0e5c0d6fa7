"""Finds where in the prompt the model is copying a value from."""

import re
from collections.abc import Collection, Iterator

WORD = re.compile(rb"[A-Za-z0-9\x80-\xff]+")
# A word with the spaces or the one punctuation mark before it, or else any single byte.
_CHUNK = re.compile(rb"(?: +|[^\s\w\x80-\xff]|_)?%s|[\s\S]" % WORD.pattern)
_KINDS = b"".join(
    b"0" if byte.isdigit() else b"A" if byte.isupper() else b"a"
    for byte in map(int.to_bytes, range(256))
)
_MAX_MATCHES = 48
_NEARBY_BYTES = 320
_SHORTEST_NAME = 3
_MAX_HEADER_WORDS = 3  # Before an answer, as in "assistant <think></think>".
_END_LENGTHS = (48, 24, 14, 8, 4)


class PromptText:
    """A prompt's bytes, and the places in them that the output's values were copied from.

    Args:
        turns: The texts between the prompt's special tokens.
        is_quoted: Whether values are copied as quotes, with a space for each run of whitespace.
    """

    def __init__(self, turns: list[bytes], *, is_quoted: bool = False) -> None:
        text = b"\n".join(turns)
        self.last_words = _last_words(turns)
        self.is_quoted = is_quoted
        if is_quoted:  # A line break stays in `text`, since a value often ends at one.
            text = re.sub(rb"\s+", lambda run: b"\n" if b"\n" in run[0] else b" ", text)
        self.text = text
        self._lowered = text.lower().replace(b"\n", b" ")  # A value may join lines.
        self._origins: dict[int, int] = {}
        """Maps each value's offset in the output to its likely offset in the prompt."""

    def locate(self, value: bytes, output_offset: int) -> int | None:
        """Find an unfinished value in the prompt, and return the offset just after the match.

        The best match is one that no earlier value used, that has the same case, and that comes
        soon after the previous value's. It is remembered as this value's origin.
        """
        value = value.replace(b"\\n", b" ")
        used = self._origins_before(output_offset)
        previous = used[-1] if used else -1

        def rank(start: int) -> tuple[bool, bool, bool, int]:
            is_next = start > previous if used else start >= len(self.text) - _NEARBY_BYTES
            same_case = self.text.startswith(value, start)
            return start in used, not same_case, not is_next, abs(start - previous)

        best = min(self._matches_at_word_starts(value.lower()), key=rank, default=None)
        if best is None:
            self._origins.pop(output_offset, None)
            return None
        self._origins[output_offset] = best
        return best + len(value)

    def locate_end(self, value: bytes) -> int | None:
        """Find the end of a value that is not an exact copy, and return the offset after it."""
        for length in _END_LENGTHS:
            if length < len(value) and (start := self._lowered.rfind(value[-length:].lower())) >= 0:
                return start + length
        return None

    def unused_words(self, output_offset: int) -> Iterator[tuple[bytes, bytes]]:
        """Yield the words that a new value may start with, each with a key for its surroundings.

        They lie near the previous value's origin or, for the first value, near the prompt's end.
        """
        used = self._origins_before(output_offset)
        start = max(0, (used[-1] if used else len(self.text)) - _NEARBY_BYTES)
        text, previous = self.text, b""
        for match in WORD.finditer(text, start, start + 2 * _NEARBY_BYTES):
            word, (left, right) = match[0], match.span()
            if left not in used:
                edges = text[left - 1 : left] + text[right : right + 1]
                before = previous if previous.islower() and edges.startswith(b" ") else b""
                yield word, before + edges + word[:1].translate(_KINDS)
            previous = word

    def _origins_before(self, output_offset: int) -> list[int]:
        return [origin for offset, origin in self._origins.items() if offset < output_offset]

    def _matches_at_word_starts(self, lowered: bytes) -> Iterator[int]:
        start = len(self._lowered)
        for _ in range(_MAX_MATCHES):
            start = self._lowered.rfind(lowered, 0, start + len(lowered) - 1)
            if start < 0:
                return
            if not (start and WORD.match(self._lowered, start - 1, start)):
                yield start


def _last_words(turns: list[bytes]) -> Collection[bytes]:
    """Return the last turn's final words, in each letter case that an enum's member may have.

    Earlier turns hold the shown schema, which names every member.
    """
    words: list[bytes] = []
    for turn in reversed(turns):
        words[:0] = WORD.findall(turn[-_NEARBY_BYTES:])
        if len(words) > _MAX_HEADER_WORDS:
            break
    names = (word for word in words if len(word) >= _SHORTEST_NAME)
    return dict.fromkeys(each for word in names for each in (word, word.lower(), word.capitalize()))


def chunk_at(text: bytes, offset: int) -> bytes:
    """Return the next unit to copy: about one word. The end of the text counts as a newline."""
    found = _CHUNK.match(text, offset)
    return found[0] if found else b"\n"


def shape_of(chunk: bytes) -> bytes:
    """Reduce each word to the kind of its first character, so that `b" Lisbon"` is `b" A"`."""
    return WORD.sub(lambda word: word[0][:1].translate(_KINDS), chunk)[:4]
