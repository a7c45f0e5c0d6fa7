"""Lists likely continuations where the constraint leaves a choice. Most copy from the prompt."""

import re
import string
from collections.abc import Callable, Collection, Hashable, Iterator
from typing import NamedTuple

from asyncsdk.decoding.text_state import TextState

Allows = Callable[[bytes], bool]
"""Says whether the constraint allows a text next."""

_NUMBER_SO_FAR = re.compile(rb"[0-9][0-9.]*$")
_REST_OF_NUMBER = re.compile(rb"[0-9]*(?:\.[0-9]+)?")
_JSON_SYNTAX = (b'"', b"{", b"[", b",", b"}", b"]", b"true", b"false", b"null")
_NAME_BYTES = [bytes([byte]) for byte in (string.ascii_letters + string.digits + '"_- ').encode()]
_MATCH_LENGTHS = (48, 24, 14, 8)
"""The lengths of the prose's suffixes that are looked up in earlier text."""
_END_LENGTHS = (*_MATCH_LENGTHS, 4)
"""The same, for the end of a value that is no exact copy."""
_MAX_LISTED = 16
_WORD = re.compile(rb"[A-Za-z0-9\x80-\xff]+")
# A word with the spaces or the one punctuation mark before it, or else any single byte.
_CHUNK = re.compile(rb"(?: +|[^\s\w\x80-\xff]|_)?%s|[\s\S]" % _WORD.pattern)
_KINDS = b"".join(
    b"0" if byte.isdigit() else b"A" if byte.isupper() else b"a"
    for byte in map(int.to_bytes, range(256))
)
_MAX_MATCHES = 48
_NEARBY_BYTES = 320
_SHORTEST_NAME = 3
_MAX_HEADER_WORDS = 3  # Before an answer, as in "assistant <think></think>".


class Candidate(NamedTuple):
    kind: Hashable
    """What its acceptance is counted under. Unlike the text, this recurs across requests."""
    text: bytes
    prior: float
    """Its probability before anything has been learnt."""


class CandidateSet(NamedTuple):
    """The continuations that compete at one position."""

    contexts: tuple[Hashable, ...]
    """Descriptions of the position, from general to specific. Each has its own counts."""
    candidates: tuple[Candidate, ...]


class PromptText:
    """A prompt's bytes, and the offsets in them that the output's values were copied from.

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
        for match in _WORD.finditer(text, start, start + 2 * _NEARBY_BYTES):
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
            if not (start and _WORD.match(self._lowered, start - 1, start)):
                yield start


def _last_words(turns: list[bytes]) -> Collection[bytes]:
    """Return the last turn's final words, in each letter case that an enum's member may have.

    Earlier turns hold the shown schema, which names every member.
    """
    words: list[bytes] = []
    for turn in reversed(turns):
        words[:0] = _WORD.findall(turn[-_NEARBY_BYTES:])
        if len(words) > _MAX_HEADER_WORDS:
            break
    names = (word for word in words if len(word) >= _SHORTEST_NAME)
    return dict.fromkeys(each for word in names for each in (word, word.lower(), word.capitalize()))


def candidates_after(
    prompt: PromptText, text: bytes, state: TextState, allows: Allows, greedy: bool, hurried: bool
) -> CandidateSet | None:
    """Return the likely continuations of the output `text`, or `None` if there is no good guess.

    If `hurried`, no value's first word is guessed, which takes ten times as long as the rest.
    """
    if not state.is_json:
        return _in_prose(prompt, text, greedy)
    key = _last_key(text)
    if state.open_string is None:
        if text.endswith(b" ") and allows(b"1") and not allows(b'"'):  # A number starts here.
            return None if hurried else _at_value_start(prompt, text, key, bytes.isdigit)
        return _in_number(prompt, text) or _between_values(prompt, text, key, allows)
    if state.escaped:
        return None
    value = state.open_string

    def copied() -> CandidateSet | None:
        if value:
            return _in_string(prompt, text, value, key)
        if hurried:
            return None
        return _at_value_start(prompt, text, key, allows if prompt.is_quoted else bool)

    if allows(b"~") and not prompt.is_quoted:  # No key or member of an enum has that character.
        return copied()
    # This string is not free text. It may be a quote, a key or a member of an enum.
    quoted = copied() if prompt.is_quoted else None
    if quoted and any(allows(candidate.text) for candidate in quoted.candidates):
        return quoted
    return _in_listed_string(prompt, value, key, allows) or quoted or copied()


def _in_prose(prompt: PromptText, text: bytes, greedy: bool) -> CandidateSet | None:
    """Propose what followed the last time that the output's suffix appeared."""
    everything = prompt.text + text
    for length in _MATCH_LENGTHS:
        if len(text) >= length and (start := everything.rfind(text[-length:], 0, -1)) >= 0:
            prior = length / (length + 30) * (1 if greedy else 0.7)
            context = ("prose", length, start < len(prompt.text))
            copy = Candidate("copy", _chunk_at(everything, start + length), prior)
            return CandidateSet((context,), (copy,))
    return None


def _at_value_start(
    prompt: PromptText, text: bytes, key: bytes, suits: Callable[[bytes], bool]
) -> CandidateSet | None:
    """Propose a value's first word. Across prompts, a key's value has similar surroundings."""
    words = [(word, around) for word, around in prompt.unused_words(len(text)) if suits(word)]
    spellings = {
        (around, spelling != word): spelling
        for word, around in reversed(words)
        for spelling in (word.capitalize(), word)
    }
    if not spellings:
        return None
    # The first match is counted as accepted, so a word must come before its own prefixes.
    longest_first = sorted(spellings.items(), key=lambda item: -len(item[1]))
    prior = 0.6 / len(spellings)
    candidates = tuple(Candidate(kind, spelling, prior) for kind, spelling in longest_first)
    return CandidateSet((("value", key),), candidates)


def _in_number(prompt: PromptText, text: bytes) -> CandidateSet | None:
    """Propose the rest of a number in the prompt that starts with the digits written."""
    digits = _NUMBER_SO_FAR.search(text[-40:])
    if not digits or not (offset := prompt.locate(digits[0], len(text) - len(digits[0]))):
        return None
    rest = _REST_OF_NUMBER.match(prompt.text, offset)
    if not rest or not rest[0]:
        return None
    return CandidateSet(("number",), (Candidate("copy", rest[0], 0.85),))


def _in_string(prompt: PromptText, text: bytes, value: bytes, key: bytes) -> CandidateSet | None:
    """Propose to copy on from the prompt or, between words, to end the string."""
    offset = prompt.locate(value, len(text) - len(value)) if text.endswith(value) else None
    is_exact_copy = offset is not None
    if offset is None and (offset := prompt.locate_end(value)) is None:
        return None
    chunk = _chunk_at(prompt.text, offset)
    escaped = chunk.replace(b"\\", b"\\\\").replace(b'"', b'\\"')
    if _WORD.match(chunk) and _WORD.match(text[-1:]):
        context = ("word", min(len(value), 4), is_exact_copy)
        return CandidateSet((context,), (Candidate("copy", escaped, 0.9),))

    word_count = min(value.count(b" ") + 1, 4)
    boundary = (_shape_of(value.rpartition(b" ")[2]), _shape_of(chunk), word_count)
    ends = _prior_of_ending(*boundary)
    copies = {"space": b" ", "escape": b"\\n"} if chunk == b"\n" else {"copy": escaped}
    going_on = (Candidate(*copy, (0.96 - ends) / len(copies)) for copy in copies.items())
    return CandidateSet(
        (("boundary", *boundary, is_exact_copy), ("boundary", *boundary, key)),
        (Candidate("end", b'"', ends), *going_on),
    )


def _between_values(
    prompt: PromptText, text: bytes, key: bytes, allows: Allows
) -> CandidateSet | None:
    """Propose the JSON punctuation and literals that are allowed next."""
    possible = tuple(syntax for syntax in _JSON_SYNTAX if allows(syntax))
    if not possible:
        return None
    before = b"0" if text[-1:].isdigit() else text[-2:].lstrip(string.ascii_letters.encode())
    weights = [0.5**index for index in range(len(possible))]
    candidates = tuple(
        Candidate(syntax, syntax, 0.9 * weight / sum(weights))
        for syntax, weight in zip(possible, weights, strict=True)
    )
    # How often the key has appeared approximates the index in a list, which predicts its end.
    count = min(text.count(key), 8)
    is_mentioned = b"null" in possible and _mentions_value(prompt, key, allows)
    context = ("syntax", before, possible, is_mentioned)
    return CandidateSet((context, (*context, key), (*context, key, count)), candidates)


def _mentions_value(prompt: PromptText, key: bytes, allows: Allows) -> bool:
    """Whether the last turn has the key's name or, for an enum, one of its members."""
    if key[1:].lower() in prompt.last_words:
        return True
    is_listed = allows(b'"') and not allows(b'"~')
    return is_listed and any(allows(b'"' + word) for word in prompt.last_words)


def _in_listed_string(
    prompt: PromptText, value: bytes, key: bytes, allows: Allows
) -> CandidateSet | None:
    """Among a few keys or enum members, propose one that the last turn names, or a next byte."""
    possible = [byte for byte in _NAME_BYTES if allows(byte)]
    if not 0 < len(possible) <= _MAX_LISTED or (value and b"0" in possible):
        return None
    if not value and (word := next(filter(allows, prompt.last_words), None)):
        return CandidateSet((("named", key),), (Candidate("copy", word, 0.8),))
    candidates = tuple(Candidate(byte, byte, 0.9 / len(possible)) for byte in possible)
    return CandidateSet((("listed", key, value),), candidates)


def _prior_of_ending(last_shape: bytes, next_shape: bytes, word_count: int) -> float:
    """Estimate the probability that a copied value ends between chunks of these two shapes."""
    if next_shape == b"\n":
        return 0.93
    if word_count >= 4:
        return 0.05  # A long value is probably a sentence that is being copied.
    if len(next_shape) == 1:
        return 0.85  # Punctuation, such as a comma.
    if not next_shape.startswith(b" "):
        return 0.1  # Inside an address, a date or a code.
    if last_shape == b"A":
        return 0.15 if next_shape == b" A" else 0.75  # A name goes on while words are capitalised.
    return 0.55


def _last_key(text: bytes) -> bytes:
    end = text.rfind(b'": ')
    return text[text.rfind(b'"', 0, end) : end][:64] if end > 0 else b""


def _chunk_at(text: bytes, offset: int) -> bytes:
    """Return the next unit to copy: about one word. The end of the text counts as a newline."""
    found = _CHUNK.match(text, offset)
    return found[0] if found else b"\n"


def _shape_of(chunk: bytes) -> bytes:
    """Reduce each word to the kind of its first character, so that `b" Lisbon"` is `b" A"`."""
    return _WORD.sub(lambda word: word[0][:1].translate(_KINDS), chunk)[:4]
