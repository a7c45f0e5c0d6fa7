"""Lists likely continuations where the constraint leaves a choice. Most copy from the prompt."""

import re
import string
from collections.abc import Callable, Hashable
from typing import NamedTuple

from asyncsdk.decoding.drafts.prompt_text import WORD, PromptText, chunk_at, shape_of
from asyncsdk.decoding.text_state import TextState

Allows = Callable[[bytes], bool]
"""Says whether the constraint allows a text next."""

_NUMBER_SO_FAR = re.compile(rb"[0-9][0-9.]*$")
_REST_OF_NUMBER = re.compile(rb"[0-9]*(?:\.[0-9]+)?")
_JSON_SYNTAX = (b'"', b"{", b"[", b",", b"}", b"]", b"true", b"false", b"null")
_NAME_BYTES = [bytes([byte]) for byte in (string.ascii_letters + string.digits + '"_- ').encode()]
_MATCH_LENGTHS = (48, 24, 14, 8)
"""The lengths of the prose's suffixes that are looked up in earlier text."""
_MAX_LISTED = 16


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
        if text.endswith(b" ") and allows(b"1") and not allows(b'"'):
            return None if hurried else _at_value_start(prompt, text, key, bytes.isdigit, greedy)
        in_number = _in_number(prompt, text, greedy)
        return in_number or _between_values(prompt, text, key, allows, greedy)
    if state.escaped:
        return None
    value = state.open_string

    def copied() -> CandidateSet | None:
        if value:
            return _in_string(prompt, text, value, key, greedy)
        suits = allows if prompt.is_quoted else bool
        return None if hurried else _at_value_start(prompt, text, key, suits, greedy)

    if allows(b"~") and not prompt.is_quoted:
        return copied()
    # This string is not free text. It may be a quote, a key or a member of an enum.
    quoted = copied() if prompt.is_quoted else None
    if quoted and any(allows(candidate.text) for candidate in quoted.candidates):
        return quoted
    return _in_listed_string(prompt, value, key, allows, greedy) or quoted or copied()


def _in_prose(prompt: PromptText, text: bytes, greedy: bool) -> CandidateSet | None:
    """Propose what followed the last time that the output's suffix appeared."""
    everything = prompt.text + text
    for length in _MATCH_LENGTHS:
        if len(text) >= length and (start := everything.rfind(text[-length:], 0, -1)) >= 0:
            prior = length / (length + 30) * (1 if greedy else 0.7)
            context = ("prose", length, start < len(prompt.text), greedy)
            copy = Candidate("copy", chunk_at(everything, start + length), prior)
            return CandidateSet((context,), (copy,))
    return None


def _at_value_start(
    prompt: PromptText, text: bytes, key: bytes, suits: Callable[[bytes], bool], greedy: bool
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
    return CandidateSet((("value", key, greedy),), candidates)


def _in_number(prompt: PromptText, text: bytes, greedy: bool) -> CandidateSet | None:
    """Propose the rest of a number in the prompt that starts with the digits written."""
    digits = _NUMBER_SO_FAR.search(text[-40:])
    offset = prompt.locate(digits[0], len(text) - len(digits[0])) if digits else None
    rest = _REST_OF_NUMBER.match(prompt.text, offset) if offset else None
    if not rest or not rest[0]:
        return None
    return CandidateSet((("number", greedy),), (Candidate("copy", rest[0], 0.85),))


def _in_string(
    prompt: PromptText, text: bytes, value: bytes, key: bytes, greedy: bool
) -> CandidateSet | None:
    """Propose to copy on from the prompt or, between words, to end the string."""
    offset = prompt.locate(value, len(text) - len(value)) if text.endswith(value) else None
    is_exact_copy = offset is not None
    if offset is None and (offset := prompt.locate_end(value)) is None:
        return None
    chunk = chunk_at(prompt.text, offset)
    escaped = chunk.replace(b"\\", b"\\\\").replace(b'"', b'\\"')
    if WORD.match(chunk) and WORD.match(text[-1:]):
        context = ("word", min(len(value), 4), is_exact_copy, greedy)
        return CandidateSet((context,), (Candidate("copy", escaped, 0.9),))

    word_count = min(value.count(b" ") + 1, 4)
    boundary = (shape_of(value.rpartition(b" ")[2]), shape_of(chunk), word_count)
    ends = _prior_of_ending(*boundary)
    copies = {"space": b" ", "escape": b"\\n"} if chunk == b"\n" else {"copy": escaped}
    going_on = (Candidate(*copy, (0.96 - ends) / len(copies)) for copy in copies.items())
    return CandidateSet(
        (("boundary", *boundary, is_exact_copy, greedy), ("boundary", *boundary, key, greedy)),
        (Candidate("end", b'"', ends), *going_on),
    )


def _between_values(
    prompt: PromptText, text: bytes, key: bytes, allows: Allows, greedy: bool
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
    context = ("syntax", before, possible, is_mentioned, greedy)
    return CandidateSet((context, (*context, key), (*context, key, count)), candidates)


def _mentions_value(prompt: PromptText, key: bytes, allows: Allows) -> bool:
    """Whether the last turn has the key's name or, for an enum, one of its members."""
    if key[1:].lower() in prompt.last_words:
        return True
    is_listed = allows(b'"') and not allows(b'"~')
    return is_listed and any(allows(b'"' + word) for word in prompt.last_words)


def _in_listed_string(
    prompt: PromptText, value: bytes, key: bytes, allows: Allows, greedy: bool
) -> CandidateSet | None:
    """Among a few keys or enum members, propose one that the last turn names, or a next byte."""
    possible = [byte for byte in _NAME_BYTES if allows(byte)]
    if not 0 < len(possible) <= _MAX_LISTED or (value and b"0" in possible):
        return None
    if not value and (word := next(filter(allows, prompt.last_words), None)):
        return CandidateSet((("named", key, greedy),), (Candidate("copy", word, 0.8),))
    candidates = tuple(Candidate(byte, byte, 0.9 / len(possible)) for byte in possible)
    return CandidateSet((("listed", key, value, greedy),), candidates)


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
