"""How a text may go on where the constraint leaves a choice: mostly by copying the prompt."""

import re
import string
from collections.abc import Callable

from asyncsdk.decoding.drafts.odds import Fork, Option
from asyncsdk.decoding.drafts.source import WORD, Source, outline, piece_of
from asyncsdk.decoding.place import Place

Allows = Callable[[bytes], bool]

_NUMBER_SO_FAR = re.compile(rb"[0-9][0-9.]*$")
_REST_OF_NUMBER = re.compile(rb"[0-9]*(?:\.[0-9]+)?")
_STRUCTURE = (b'"', b"{", b"[", b",", b"}", b"]", b"true", b"false", b"null")
_PRINTABLE = [bytes([byte]) for byte in (string.ascii_letters + string.digits + '"_- ').encode()]
_MATCH_LENGTHS = (48, 24, 14, 8)
_MOST_OPTIONS = 16


def fork_at(source: Source, text: bytes, place: Place, allows: Allows, greedy: bool) -> Fork | None:
    """The ways to go on after `text`, if any are worth a guess."""
    if not place.is_json:
        return _in_prose(source, text, greedy)
    key = _last_key(text)
    if place.string is None:
        if text.endswith(b" ") and allows(b"1") and not allows(b'"'):
            return _at_value(source, text, key, bytes.isdigit, greedy)
        return _in_number(source, text, greedy) or _in_structure(text, key, allows, greedy)
    if place.escaped:
        return None
    if not allows(b"~") and (listed := _among_few(place.string, key, allows, greedy)):
        return listed
    if not place.string:
        return _at_value(source, text, key, bool, greedy)
    return _in_string(source, text, place.string, key, greedy)


def _in_prose(source: Source, text: bytes, greedy: bool) -> Fork | None:
    everything = source.text + text
    for length in _MATCH_LENGTHS:
        if len(text) >= length and (at := everything.rfind(text[-length:], 0, -1)) >= 0:
            prior = length / (length + 30) * (1 if greedy else 0.7)
            situation = ("prose", length, at < len(source.text), greedy)
            return Fork((situation,), (Option("copy", piece_of(everything, at + length), prior),))
    return None


def _at_value(
    source: Source, text: bytes, key: bytes, suits: Callable[[bytes], bool], greedy: bool
) -> Fork | None:
    """A key's value tends to stand in the same surroundings from one prompt to the next."""
    words = [(word, around) for word, around in source.openings(len(text)) if suits(word)]
    options = {
        (around, spelling != word): spelling
        for word, around in reversed(words)
        for spelling in (word.capitalize(), word)
    }
    if not options:
        return None
    # Longer words come first, so that one which begins another does not take its credit.
    ranked = sorted(options.items(), key=lambda it: -len(it[1]))
    prior = 0.6 / len(options)
    return Fork((("value", key, greedy),), tuple(Option(*it, prior) for it in ranked))


def _in_number(source: Source, text: bytes, greedy: bool) -> Fork | None:
    digits = _NUMBER_SO_FAR.search(text[-40:])
    at = source.locate(digits[0], len(text) - len(digits[0])) if digits else None
    rest = _REST_OF_NUMBER.match(source.text, at) if at else None
    if not rest or not rest[0]:
        return None
    return Fork((("number", greedy),), (Option("copy", rest[0], 0.85),))


def _in_string(source: Source, text: bytes, value: bytes, key: bytes, greedy: bool) -> Fork | None:
    at = source.locate(value, len(text) - len(value)) if text.endswith(value) else None
    whole = at is not None
    for length in _MATCH_LENGTHS:  # After a change of the model's, pick the copy up again.
        if at is None and length < len(value) and (found := source.text.rfind(text[-length:])) >= 0:
            at = found + length
    if at is None:
        return None
    piece = source.piece(at)
    escaped = piece.replace(b"\\", b"\\\\").replace(b'"', b'\\"').replace(b"\n", b"\\n")
    if WORD.match(piece) and WORD.match(text[-1:]):
        return Fork((("word", min(len(value), 4), greedy),), (Option("copy", escaped, 0.9),))

    words = min(value.count(b" ") + 1, 4)
    border = (outline(value.rpartition(b" ")[2]), outline(piece), words)
    ends = _chance_of_ending(*border)
    situations = (("border", *border, whole, greedy), ("border", *border, key, greedy))
    return Fork(situations, (Option("end", b'"', ends), Option("copy", escaped, 0.96 - ends)))


def _in_structure(text: bytes, key: bytes, allows: Allows, greedy: bool) -> Fork | None:
    possible = tuple(it for it in _STRUCTURE if allows(it))
    if not possible:
        return None
    before = b"0" if text[-1:].isdigit() else text[-2:].lstrip(string.ascii_letters.encode())
    weights = [0.5**index for index in range(len(possible))]
    options = tuple(
        Option(it, it, 0.9 * weight / sum(weights))
        for it, weight in zip(possible, weights, strict=True)
    )
    # How often the key has come up tells the last item of a list from the first.
    count = min(text.count(key), 8)
    situation = ("structure", before, possible, greedy)
    return Fork((situation, (*situation, key), (*situation, key, count)), options)


def _among_few(value: bytes, key: bytes, allows: Allows, greedy: bool) -> Fork | None:
    """A choice between keys, or between the members of an enum."""
    possible = [it for it in _PRINTABLE if allows(it)]
    if not 0 < len(possible) <= _MOST_OPTIONS or (value and b"0" in possible):
        return None
    options = tuple(Option(it, it, 0.9 / len(possible)) for it in possible)
    return Fork((("few", key, value, greedy),), options)


def _chance_of_ending(word: bytes, following: bytes, words: int) -> float:
    """A first idea of whether a copied value ends between two outlines, until one is learnt."""
    if following == b"\n":
        return 0.93
    if words >= 4:
        return 0.05  # A long value is a sentence that is being copied.
    if len(following) == 1:
        return 0.85  # A comma or the like.
    if not following.startswith(b" "):
        return 0.1  # Inside an address, a date or a code.
    if word == b"A":
        return 0.15 if following == b" A" else 0.75
    return 0.55


def _last_key(text: bytes) -> bytes:
    end = text.rfind(b'": ')
    return text[text.rfind(b'"', 0, end) : end][:64] if end > 0 else b""
