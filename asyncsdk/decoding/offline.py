"""Compiles constraints and runs their masks with no model, using a tiny vocabulary.

What a backend can enforce does not depend on the tokenizer, so nothing needs downloading.
"""

from functools import lru_cache

import numpy as np
from llguidance import LLTokenizer, TokenizerWrapper

from asyncsdk.decoding.guide import Guide
from asyncsdk.decoding.router import Router
from asyncsdk.decoding.vocabulary import Vocabulary, unpack
from asyncsdk.errors import EngineError
from asyncsdk.protocol.hook import Guidance
from asyncsdk.types import Backend, Plan, Spec


class _ByteTokenizer:
    """The tokenizer interface that llguidance wraps. It encodes text one byte at a time."""

    bos_token_id = None

    def __init__(self, characters: str) -> None:
        extra = [character.encode() for character in characters]
        self.tokens = [*(bytes([byte]) for byte in range(256)), *extra, b"<eos>"]
        self.eos_token_id = len(self.tokens) - 1
        self.special_token_ids = [self.eos_token_id]

    def __call__(self, text: bytes) -> list[int]:
        return list(text)


def router_without_a_model(characters: str = "") -> Router:
    """Build a router whose vocabulary has a token for each byte and each of `characters`."""
    tokenizer = LLTokenizer(TokenizerWrapper(_ByteTokenizer(characters)))
    return Router(Vocabulary.from_llguidance(tokenizer, tokenizer.vocab_size))


_recent_router = lru_cache(maxsize=4)(router_without_a_model)


def plan_without_a_model(spec: Spec, backend: Backend) -> Plan:
    """Compile a constraint, and say which backend takes it and which rules it leaves unenforced.

    Blocks until the compile ends. Raises `SchemaError` if the backend refuses the constraint.
    """
    compiled = router_without_a_model().route(Guidance(spec, {"backend": backend})).result()
    return Plan(compiled.backend, compiled.program.unenforced)


def masks_allow(spec: Spec, backend: Backend, text: str) -> bool:
    """Say whether the masks allow `text`, one character or byte at a time, and then a stop."""
    # In free text, lm-format-enforcer allows only characters that the vocabulary has whole.
    non_ascii = {character for character in text if not character.isascii()}
    router = _recent_router("".join(sorted(non_ascii)))
    vocabulary = router.vocabulary
    guide = Guide(
        router.route(Guidance(spec, {"backend": backend})).result(), vocabulary, [vocabulary.eos]
    )
    mask = np.zeros(vocabulary.mask_length, np.int32)

    def write_first_allowed(tokens: list[int]) -> bool:
        guide.fill(mask)
        allowed = unpack(mask)
        return guide.consume([token for token in tokens if allowed[token]][:1]) == 1

    data, offset = text.encode(), 0
    while offset < len(data):
        longest_first = [token for _, token in vocabulary.tokens_at(data, offset)][::-1]
        if not write_first_allowed(longest_first):
            break
        offset += len(vocabulary.pieces[guide.answer[-1]])
    else:
        write_first_allowed([vocabulary.eos])
    # A guide's own `EngineError` means only that nothing can follow the text so far.
    if not isinstance(guide.failure, EngineError):
        guide.enforcement().raise_if_failed()
    return guide.stopped
