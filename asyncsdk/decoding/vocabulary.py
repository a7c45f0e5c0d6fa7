"""A tokenizer's tokens as bytes, and the masks over them."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.int32]
"""One bit for each token, as vLLM lays it out."""

_LONGEST_TOKEN = 24
_WHOLE_CHARACTER = rb"[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|[\xf0-\xf4][\x80-\xbf]{3}"
_KINDS = bytes.maketrans(
    bytes([*range(0x61, 0x7B), *range(0x41, 0x5B), *range(0x30, 0x3A), *range(0x80, 0x100)]),
    b"a" * 26 + b"A" * 26 + b"0" * 10 + b"\x80" * 64 + b"\xc0" * 32 + b"\xe0" * 16 + b"\xf0" * 16,
)


def unpack(mask: Mask) -> NDArray[np.bool_]:
    return np.unpackbits(mask.view(np.uint8), bitorder="little").view(np.bool_)


def pack(allowed: NDArray[np.bool_]) -> Mask:
    return np.packbits(allowed, bitorder="little").view(np.int32)


class Vocabulary:
    """`pieces[token]` is the token's bytes; it is empty for special and unused tokens."""

    def __init__(self, llguidance_tokenizer: Any, size: int) -> None:
        self.tokenizer = tokenizer = llguidance_tokenizer
        self.size = size
        self.words = (size + 31) // 32
        self.eos: int = tokenizer.eos_token
        self.pieces: list[bytes] = [
            b"" if tokenizer.is_special_token(token) else tokenizer.decode_bytes([token])
            for token in range(size)
        ]
        self.pieces[self.eos] = b""
        # Where a byte has two tokens, the later is the real one and the earlier its fallback.
        self.ids = {piece: token for token, piece in enumerate(self.pieces) if piece}
        self._byte_tokens = [self.ids.get(bytes([byte]), self.eos) for byte in range(256)]
        self.text = self.mask_where(bool)
        self.one_line = self.mask_where(lambda piece: bool(piece) and min(piece) >= 0x20)
        self.digits = self.mask_where(lambda piece: piece[:1].isdigit())
        self.blanks = self.mask_where(bytes.isspace)

    def mask_of(self, tokens: Iterable[int]) -> Mask:
        allowed = np.zeros(self.words * 32, np.bool_)
        allowed[np.fromiter(tokens, np.int64)] = True
        return pack(allowed)

    def mask_where(self, test: Callable[[bytes], bool]) -> Mask:
        return self.mask_of(token for token, piece in enumerate(self.pieces) if test(piece))

    def spell(self, text: bytes) -> list[int]:
        """One token for each byte. A byte without one gets a token that no matcher takes."""
        return [self._byte_tokens[byte] for byte in text]

    def encode(self, text: bytes) -> list[int]:
        """The tokens that the model would be likely to write the text with."""
        tokens: list[int] = self.tokenizer.tokenize_bytes(text)
        return tokens

    def starts_of(self, text: bytes, offset: int = 0) -> Iterable[tuple[int, int]]:
        """The length and id of each token that the text has at `offset`."""
        for length in range(1, min(_LONGEST_TOKEN, len(text) - offset) + 1):
            if (token := self.ids.get(text[offset : offset + length])) is not None:
                yield length, token

    @cached_property
    def shortest_first(self) -> NDArray[np.int64]:
        return np.argsort([len(piece) for piece in self.pieces], kind="stable")

    @cached_property
    def fine_classes(self) -> NDArray[np.int32]:
        """Tokens share a class if they differ only in runs of letters or digits."""
        return _classes([re.sub(rb"(a|A|0)\1+", rb"\1", it) for it in self._outlines])

    @cached_property
    def string_classes(self) -> NDArray[np.int32]:
        """Tokens share a class if they do the same to an open JSON string."""
        return _classes([re.sub(rb'^[^"\\\x80-\xff]+', b"", it) for it in self._outlines])

    @cached_property
    def _outlines(self) -> list[bytes]:
        whole = re.compile(_WHOLE_CHARACTER)
        return [whole.sub(b"\x7f", piece).translate(_KINDS) for piece in self.pieces]


def _classes(signatures: Sequence[bytes]) -> NDArray[np.int32]:
    numbers: dict[bytes, int] = {}
    return np.array([numbers.setdefault(it, len(numbers)) for it in signatures], np.int32)
