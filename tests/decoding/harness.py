"""Drives the real backends with the real tokenizer, and a random number generator as the model."""

from functools import cache
from unittest import mock

import llguidance
import numpy as np
from huggingface_hub import hf_hub_download

from asyncsdk.decoding.endings import EndingSearch
from asyncsdk.decoding.exact_values import OutputEnd
from asyncsdk.decoding.guide import Guide
from asyncsdk.decoding.router import Router
from asyncsdk.decoding.vocabulary import Vocabulary, unpack
from asyncsdk.protocol.hook import Guidance
from asyncsdk.schemas.constraint import constraint_for
from tests.models import SMALL

EOS = 2


@cache
def vocabulary():
    with open(hf_hub_download(SMALL, "tokenizer.json"), encoding="utf-8") as file:
        tokenizer = llguidance.LLTokenizer(file.read(), eos_token=EOS)
    return Vocabulary.from_llguidance(tokenizer, tokenizer.vocab_size)


@cache
def router():
    return Router(vocabulary())


def compiled(schema, backend="auto"):
    return router().route(Guidance(constraint_for(schema).spec, {"backend": backend})).result()


def closing(max_tokens):
    """The keywords of a guide that closes its output."""
    return {"options": {"on_limit": "close"}, "max_tokens": max_tokens}


def guide_for(schema, backend="auto", stops=(EOS,), **keywords):
    return Guide(compiled(schema, backend), vocabulary(), stops, **keywords)


def allowed(guide):
    mask = np.zeros(guide.vocabulary.mask_length, np.int32)
    guide.fill(mask)
    assert guide.failure is None
    return np.flatnonzero(unpack(mask))


def text_of(guide):
    return guide.vocabulary.decode(guide.answer).decode(errors="replace")


def admits(schema, text, backend="auto"):
    guide = guide_for(schema, backend)
    tokens = [*vocabulary().encode(text.encode()), EOS]
    return guide.consume(tokens) == len(tokens)


def masks_admit(schema, text, backend):
    """Like `admits`, but each token must be in the mask. Any tokenization of the text will do."""
    return can_write(guide_for(schema, backend), text)


def can_write(guide, text):
    data = text.encode()

    def can_write_from(offset):
        tokens = allowed(guide)
        if offset == len(data):
            return guide.vocabulary.eos in tokens
        # The tokens that reach an offset do not matter, so each offset is tried only once.
        for length, token in reversed(list(guide.vocabulary.tokens_at(data, offset))):
            if offset + length not in reached and token in tokens and guide.consume([token]):
                reached.add(offset + length)
                if can_write_from(offset + length):
                    return True
                guide.rollback(1)
        return False

    reached = set()
    return can_write_from(0)


@cache
def _punctuation(vocabulary):
    return np.array([any(byte in b'"]},)' for byte in piece) for piece in vocabulary.pieces])


def walk(guide, rng, steps, punctuation=0.3):
    """Write random allowed tokens, leaning towards punctuation so that strings come to an end."""
    for _ in range(steps):
        tokens = allowed(guide)
        closing = tokens[_punctuation(guide.vocabulary)[tokens] | (tokens == guide.vocabulary.eos)]
        pool = closing if len(closing) and rng.random() < punctuation else tokens
        token = int(pool[rng.randrange(len(pool))])
        assert guide.consume([token]) == 1, (text_of(guide), guide.vocabulary.pieces[token])
        if guide.stopped:
            break
    return text_of(guide)


def closed_walk(guide, rng, max_tokens, punctuation):
    """Walk under closing. Return the text, completed if the walk's own choice made it too long.

    Closing must end in time, except after a position whose mask it left alone for an exact value.
    """
    left_alone = []
    decides = OutputEnd.decides_exact_value

    def noting(place, *texts):
        left_alone.append(decides(place, *texts))
        return left_alone[-1]

    with mock.patch.object(OutputEnd, "decides_exact_value", noting):
        text = walk(guide, rng, max_tokens, punctuation)
    assert guide.stopped or any(left_alone), text
    return completed(guide)


def completed(guide):
    """Return the text so far, with a short ending if it needs one."""
    search = EndingSearch(guide._matcher, guide.vocabulary, guide.compiled.program.hints)
    ending = search.find(guide.text_state)
    return (guide.vocabulary.decode(guide.answer) + ending.text).decode()
