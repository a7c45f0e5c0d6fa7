"""A tokenizer's tokens as bytes, and the masks over them."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.int32]
"""One bit for each token, in vLLM's layout. A set bit allows the token."""

_MAX_TOKEN_BYTES = 24
"""`tokens_at` looks for no longer tokens than this."""
_BYTES_TOKENIZED_AT_ONCE = 1024
"""Keeps `encode` linear, though it may start again at every token."""
_MULTIBYTE = rb"[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|[\xf0-\xf4][\x80-\xbf]{3}"
# Maps a byte to the first of its kind: lower case, upper case, digit, or a role in UTF-8.
_BYTE_KINDS = bytes.maketrans(
    bytes([*range(0x61, 0x7B), *range(0x41, 0x5B), *range(0x30, 0x3A), *range(0x80, 0x100)]),
    b"a" * 26 + b"A" * 26 + b"0" * 10 + b"\x80" * 64 + b"\xc0" * 32 + b"\xe0" * 16 + b"\xf0" * 16,
)


def unpack(mask: Mask) -> NDArray[np.bool_]:
    """Convert a mask to one boolean for each token."""
    return np.unpackbits(mask.view(np.uint8), bitorder="little").view(np.bool_)


def pack(allowed: NDArray[np.bool_]) -> Mask:
    """Convert one boolean for each token to a mask."""
    return np.packbits(allowed, bitorder="little").view(np.int32)


def is_empty(mask: Mask) -> bool:
    """Test for no tokens, several times as fast as `mask.any()` and without freeing the GIL."""
    return not mask.item(len(mask) // 2) and mask.tobytes() == bytes(mask.nbytes)


class Vocabulary:
    """The tokens that a model has logits for.

    Args:
        pieces: Each token's bytes. Special and unused tokens have none.
        tokenizer: llguidance's version of the tokenizer, if llguidance can read it.
    """

    def __init__(self, pieces: Sequence[bytes], eos: int, tokenizer: Any = None) -> None:
        self.tokenizer = tokenizer
        self.size = len(pieces)
        self.mask_length = (self.size + 31) // 32
        self.eos = eos
        self.pieces = list(pieces)
        self.pieces[self.eos] = b""
        # If two tokens spell the same byte, the earlier is a byte fallback, so the later one wins.
        self.ids = {piece: token for token, piece in enumerate(self.pieces) if piece}
        self._byte_tokens = [self.ids.get(bytes([byte]), self.eos) for byte in range(256)]
        self.text_mask = self._mask_where(bool)
        """All tokens but the special and unused ones."""
        self.one_line_mask = self._mask_where(lambda piece: bool(piece) and min(piece) >= 0x20)
        """The tokens with no control character, which JSON in our layout never has."""
        self.digit_mask = self._mask_where(lambda piece: piece[:1].isdigit())
        """The tokens that start with a digit."""
        self.blank_mask = self._mask_where(bytes.isspace)
        self.plain_mask = self._mask_where(_is_plain)
        """The tokens that a JSON string takes as they are: whole characters with no escape."""
        self.plain_tokens = frozenset(np.flatnonzero(unpack(self.plain_mask)).tolist())
        self._alphabetical = sorted(range(self.size), key=self.pieces.__getitem__)
        self._matching: dict[re.Pattern[bytes], NDArray[np.bool_]] = {}
        self._after: dict[bytes, tuple[list[int], list[int]]] = {}
        self._variants: dict[frozenset[int], Vocabulary] = {}

    @classmethod
    def from_llguidance(cls, tokenizer: Any, size: int) -> Self:
        """Take the first `size` tokens of an `LLTokenizer`."""
        pieces = [
            b"" if tokenizer.is_special_token(token) else tokenizer.decode_bytes([token])
            for token in range(size)
        ]
        return cls(pieces, tokenizer.eos_token, tokenizer)

    def with_pieces(self, added: Mapping[int, bytes]) -> "Vocabulary":
        """Return a copy in which these tokens are text too. It is slow to make, so it is kept."""
        if (key := frozenset(added)) not in self._variants:
            pieces = [added.get(token, piece) for token, piece in enumerate(self.pieces)]
            self._variants[key] = Vocabulary(pieces, self.eos, self.tokenizer)
        return self._variants[key]

    def mask_of(self, tokens: Iterable[int]) -> Mask:
        mask = np.zeros(self.mask_length, np.uint32)
        words, bits = np.divmod(np.fromiter(tokens, np.uint32), 32)
        np.bitwise_or.at(mask, words, 1 << bits)
        return mask.view(np.int32)

    def extending(self, text: bytes) -> list[int]:
        """Return the tokens that start with the text, and are longer."""
        pieces, ordered = self.pieces, self._alphabetical
        start = bisect_right(ordered, text, key=pieces.__getitem__)
        end = bisect_right(ordered, text, start, key=lambda token: pieces[token][: len(text)])
        return ordered[start:end]

    def byte_tokens(self, text: bytes) -> list[int]:
        """Return one token for each byte. A byte with no token gets one that matchers refuse."""
        return [self._byte_tokens[byte] for byte in text]

    def decode(self, tokens: Iterable[int], special: bytes = b"") -> bytes:
        """Join the tokens' bytes. `special` stands for each token that has none.

        That includes ids beyond the vocabulary, which some models use as image placeholders.
        """
        pieces, size = self.pieces, self.size
        return b"".join([(0 <= token < size and pieces[token]) or special for token in tokens])

    def encode(self, text: bytes) -> list[int]:
        """Return tokens that spell exactly the text, or as much of it as they can.

        They are the tokenizer's usual ones, which the model is likeliest to write. But a tokenizer
        may normalise text, add a space, or take text for a special token. There, the longest token
        that fits is used.
        """
        tokens, offset = [], 0
        while offset < len(text):
            following = list(self._usual_tokens(text[offset : offset + _BYTES_TOKENIZED_AT_ONCE]))
            if not following:
                following = [token for _, token in self.tokens_at(text, offset)][-1:]
            if not following:
                break
            tokens += following
            offset += len(self.decode(following))
        return tokens

    def tokens_at(self, text: bytes, offset: int = 0) -> Iterable[tuple[int, int]]:
        """Yield the length and id of each token that starts `text[offset:]`, shortest first."""
        for length in range(1, min(_MAX_TOKEN_BYTES, len(text) - offset) + 1):
            if (token := self.ids.get(text[offset : offset + length])) is not None:
                yield length, token

    @cached_property
    def shortest_first(self) -> NDArray[np.int64]:
        """All token ids, sorted by length in bytes."""
        return np.argsort([len(piece) for piece in self.pieces], kind="stable")

    def matching(self, pattern: re.Pattern[bytes]) -> NDArray[np.bool_]:
        """Return, for each token, whether it starts with a match."""
        if pattern not in self._matching:
            self._matching[pattern] = unpack(self._mask_where(lambda x: bool(pattern.match(x))))
        return self._matching[pattern]

    def after(self, start: bytes) -> tuple[list[int], list[int]]:
        """Return the tokens that extend `start`, and for each the token of its remainder.

        A token stands for itself if its remainder is no token. One whose remainder starts with a
        line break is left out.
        """
        if start not in self._after:
            rests = {token: self.pieces[token][len(start) :] for token in self.extending(start)}
            tokens = [token for token, rest in rests.items() if not rest.startswith(b"\n")]
            self._after[start] = tokens, [self.ids.get(rests[token], token) for token in tokens]
        return self._after[start]

    @cached_property
    def shape_classes(self) -> NDArray[np.int32]:
        """Each token's class, shared by tokens that differ only in runs of letters or digits."""
        return _number([re.sub(rb"(a|A|0)\1+", rb"\1", shape) for shape in self._shapes])

    @cached_property
    def string_classes(self) -> NDArray[np.int32]:
        """Each token's class, shared by tokens with the same effect on an open JSON string."""
        return _number([re.sub(rb'^[^"\\\x80-\xff]+', b"", shape) for shape in self._shapes])

    @cached_property
    def _shapes(self) -> list[bytes]:
        """Each token, with every letter, digit and non-ASCII character reduced to its kind."""
        multibyte = re.compile(_MULTIBYTE)
        return [multibyte.sub(b"\x7f", piece).translate(_BYTE_KINDS) for piece in self.pieces]

    def _usual_tokens(self, text: bytes) -> Iterator[int]:
        """Yield the tokenizer's tokens for as long as they spell the text."""
        for token in self.tokenizer.tokenize_bytes(text) if self.tokenizer else ():
            piece = self.pieces[token] if token < self.size else b""
            if not piece or not text.startswith(piece):
                return
            yield token
            text = text[len(piece) :]

    def _mask_where(self, test: Callable[[bytes], bool]) -> Mask:
        return self.mask_of(token for token, piece in enumerate(self.pieces) if test(piece))


def _is_plain(piece: bytes) -> bool:
    text = piece.decode(errors="surrogateescape")  # Part of a character is then not printable.
    return bool(text) and text.isprintable() and '"' not in text and "\\" not in text


def _number(shapes: Sequence[bytes]) -> NDArray[np.int32]:
    """Give equal shapes the same number, counting from zero."""
    numbers: dict[bytes, int] = {}
    return np.array([numbers.setdefault(shape, len(numbers)) for shape in shapes], np.int32)
