"""How a text may go on where the constraint leaves a choice: mostly by copying the prompt."""

import re
import string
from collections.abc import Callable

from asyncsdk.decoding.drafts.odds import Fork, Option
from asyncsdk.decoding.place import Place

Allows = Callable[[bytes], bool]

_WORD_BYTE = rb"[A-Za-z0-9\x80-\xff]"
_WORD = re.compile(_WORD_BYTE + rb"+")
# A word, with the one sign or the spaces that lead to it; or else a sign on its own.
_PIECE = re.compile(rb"(?: +|[^\s\w\x80-\xff]|_)?%s+|[\s\S]" % _WORD_BYTE)
_NUMBER_SO_FAR = re.compile(rb"[0-9.]+$")
_REST_OF_NUMBER = re.compile(rb"[0-9]*(?:\.[0-9]+)?")
_STRUCTURE = (b'"', b"{", b"[", b",", b"}", b"]", b"true", b"false", b"null")
_PRINTABLE = [bytes([byte]) for byte in (string.ascii_letters + string.digits + '"_- ').encode()]
_MATCH_LENGTHS = (48, 24, 14, 8)
_MOST_OPTIONS = 16


class Source:
    """The prompt, as the text to copy from."""

    def __init__(self, prompt: bytes) -> None:
        self._prompt = prompt
        self._cursor = len(prompt)
        """Where the last value was found. The next one tends to lie after it."""

    def fork(self, text: bytes, place: Place, allows: Allows, greedy: bool) -> Fork | None:
        if not place.is_json:
            return self._in_prose(text, greedy)
        key = _last_key(text)
        if place.string is None:
            return self._in_number(text, greedy) or _in_structure(text, key, allows, greedy)
        if place.escaped:
            return None
        if not allows(b"~") and (listed := _among_few(place.string, key, allows, greedy)):
            return listed
        return self._in_string(text, place.string, key, greedy) if place.string else None

    def _in_prose(self, text: bytes, greedy: bool) -> Fork | None:
        source = self._prompt + text
        for length in _MATCH_LENGTHS:
            if len(text) >= length and (at := source.rfind(text[-length:], 0, -1)) >= 0:
                piece = _piece(source, at + length)
                prior = length / (length + 30) * (1 if greedy else 0.7)
                situation = ("prose", length, at < len(self._prompt), greedy)
                return Fork((situation,), (Option("copy", piece, prior),))
        return None

    def _in_number(self, text: bytes, greedy: bool) -> Fork | None:
        digits = _NUMBER_SO_FAR.search(text[-40:])
        at = digits and self._after(digits[0])
        rest = _REST_OF_NUMBER.match(self._prompt, at) if at else None
        if not rest or not rest[0]:
            return None
        return Fork((("number", greedy),), (Option("copy", rest[0], 0.85),))

    def _in_string(self, text: bytes, value: bytes, key: bytes, greedy: bool) -> Fork | None:
        at, whole = self._after(value) if text.endswith(value) else None, True
        for length in _MATCH_LENGTHS:  # After a change of the model's, pick the copy up again.
            if (
                at is None
                and length < len(value)
                and (found := self._prompt.rfind(text[-length:])) >= 0
            ):
                at, whole = found + length, False
        if at is None:
            return None
        piece = _piece(self._prompt, at)
        escaped = piece.replace(b"\\", b"\\\\").replace(b'"', b'\\"').replace(b"\n", b"\\n")
        if _WORD.match(piece) and _WORD.match(text[-1:]):
            situation = ("word", min(len(value), 4), greedy)
            return Fork((situation,), (Option("copy", escaped, 0.9),))

        words = min(value.count(b" ") + 1, 4)
        border = (_outline(value.rpartition(b" ")[2]), _outline(piece), words)
        ends = _chance_of_ending(*border)
        situations = (("border", *border, whole, greedy), ("border", *border, key, greedy))
        options = (Option("end", b'"', ends), Option("copy", escaped, 0.96 - ends))
        return Fork(situations, options)

    def _after(self, value: bytes) -> int | None:
        """Where the prompt goes on after the value, if it has it at the start of a word."""
        at = self._prompt.find(value, self._cursor)
        while at > 0 and _WORD.match(self._prompt, at - 1, at):
            at = self._prompt.find(value, at + 1)
        if at < 0:
            at = self._prompt.rfind(value)
            while at > 0 and _WORD.match(self._prompt, at - 1, at):
                at = self._prompt.rfind(value, 0, at + len(value) - 1)
        if at < 0:
            return None
        self._cursor = at
        return at + len(value)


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


def _outline(piece: bytes) -> bytes:
    """A piece, with its word reduced to the kind of its first letter."""

    def kind(word: re.Match[bytes]) -> bytes:
        first = word[0][:1]
        return b"0" if first.isdigit() else b"A" if first.isupper() else b"a"

    return _WORD.sub(kind, piece)[:4]


def _piece(source: bytes, at: int) -> bytes:
    found = _PIECE.match(source, at)
    return found[0] if found else b"\n"


def _last_key(text: bytes) -> bytes:
    end = text.rfind(b'": ')
    return text[text.rfind(b'"', 0, end) : end][:64] if end > 0 else b""
