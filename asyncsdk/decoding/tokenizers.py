"""Reads a model's tokenizer into a `Vocabulary`."""

from typing import Any

import llguidance.hf
import xgrammar
from llguidance import LLTokenizer, TokenizerWrapper

from asyncsdk.decoding.vocabulary import Vocabulary
from asyncsdk.protocol import hook

_PROBE = "Hello, wide world"
"""How a tokenizer spells this text shows how its tokens' names encode bytes."""


def read_tokenizer(tokenizer: Any, size: int) -> Vocabulary:
    """Read the first `size` tokens of one of vLLM's tokenizers, or raise `ValueError`."""
    try:
        built_in = getattr(tokenizer, "llg_tokenizer", None)  # Mistral's Tekken has one.
        converted = built_in or llguidance.hf.from_tokenizer(tokenizer, max(size, len(tokenizer)))
    except Exception:
        # llguidance reads only fast tokenizers that can spell every byte.
        by_names = _read_by_token_names(tokenizer, size)
        if by_names.eos in by_names.byte_tokens(bytes(range(256))):
            return by_names
        converted = LLTokenizer(TokenizerWrapper(_Described(tokenizer, by_names)))
    return Vocabulary.from_llguidance(converted, size)


class _Described:
    """Tells llguidance the tokens of a tokenizer that it cannot read, such as SentencePiece."""

    bos_token_id = None

    def __init__(self, tokenizer: Any, vocabulary: Vocabulary) -> None:
        self._tokenizer = tokenizer
        self._vocabulary = vocabulary
        self.eos_token_id = vocabulary.eos
        self.tokens = [piece or b"<%d>" % at for at, piece in enumerate(vocabulary.pieces)]
        self.special_token_ids = [at for at, piece in enumerate(vocabulary.pieces) if not piece]

    def __call__(self, text: bytes) -> list[int]:
        # Without something before it, SentencePiece would add a space to the text.
        before, usual = (
            self._tokenizer.encode(each.decode(errors="ignore"), add_special_tokens=False)
            for each in (b"\n", b"\n" + text)
        )
        usual = usual[len(before) :]
        return usual if self._vocabulary.decode(usual) == text else self._vocabulary.encode(text)


def _read_by_token_names(tokenizer: Any, size: int) -> Vocabulary:
    """Try each known encoding of names. xgrammar's own detection misses T5's spaces."""
    try:
        added = getattr(tokenizer, "added_tokens_decoder", {})
        special = {*tokenizer.all_special_ids, *(token for token in added if added[token].special)}
        names_by_token = {token: name for name, token in tokenizer.get_vocab().items()}
        names = ["" if token in special else names_by_token.get(token, "") for token in range(size)]
        probe = tokenizer.encode(_PROBE, add_special_tokens=False)
        for encoding in xgrammar.VocabType:
            pieces = xgrammar.TokenizerInfo(names, encoding).decoded_vocab
            if b"".join(pieces[token] for token in probe).lstrip() == _PROBE.encode():
                return Vocabulary(pieces, tokenizer.eos_token_id)
        raise ValueError("joining its tokens does not give the text back")
    except Exception as error:
        raise ValueError(f"{hook.TOKENIZER_MARK} ({type(tokenizer).__name__}): {error}") from error
