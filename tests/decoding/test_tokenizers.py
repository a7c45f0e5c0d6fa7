"""Masks, closing and drafts over real tokenizers of several kinds."""

import random
from functools import cache
from importlib.resources import files
from typing import Literal

import pytest
from tokenizers import normalizers, pre_tokenizers
from transformers import AutoTokenizer, MistralCommonBackend, SentencePieceBackend
from vllm.tokenizers.mistral import MistralTokenizer

from asyncsdk import Choice, Regex, SchemaError
from asyncsdk.decoding.drafts.drafter import AcceptanceRates, Drafter, Effort
from asyncsdk.decoding.guide import Guide
from asyncsdk.decoding.router import Router
from asyncsdk.decoding.tokenizers import read_tokenizer
from asyncsdk.protocol import hook
from asyncsdk.schemas.constraint import constraint_for
from tests.decoding import harness
from tests.decoding.harness import allowed, can_write, closing, text_of, walk
from tests.hard_types import Lamp, Story
from tests.models import BACKENDS

SENTENCEPIECE = str(files("mistral_common") / "data/mistral_instruct_tokenizer_240323.model.v3")


def gpt2_that_changes_text():
    tokenizer = AutoTokenizer.from_pretrained("openai-community/gpt2")
    tokenizer.backend_tokenizer.normalizer = normalizers.NFC()
    tokenizer.backend_tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    return tokenizer


TOKENIZERS = {
    "smollm3": lambda: AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM3-3B"),
    "gpt2": gpt2_that_changes_text,
    "t5": lambda: AutoTokenizer.from_pretrained("google-t5/t5-small"),
    "mistral": lambda: MistralTokenizer(MistralCommonBackend(SENTENCEPIECE)),
    "slow": lambda: SentencePieceBackend(vocab_file=SENTENCEPIECE, eos_token="</s>"),
}


@cache
def router(name):
    if name == "smollm2":
        return harness.router()
    tokenizer = TOKENIZERS[name]()
    return Router(read_tokenizer(tokenizer, len(tokenizer)))


def guide_for(name, schema, backend="auto", **keywords):
    compiled = (
        router(name)
        .route(hook.Guidance(constraint_for(schema).spec, {"backend": backend}))
        .result()
    )
    return Guide(compiled, router(name).vocabulary, [router(name).vocabulary.eos], **keywords)


@pytest.mark.parametrize("name", ["smollm2", "smollm3", "gpt2", "mistral"])
@pytest.mark.parametrize(
    ("schema", "text"),
    [
        (Regex("<code>[a-z]+</code>"), "<code>x</code>"),
        ({"const": "10 k\u2126"}, '"10 k\u2126"'),
        (Literal["<filename>"], '"<filename>"'),
        (Choice(["<|endoftext|> </s> <|im_end|>"]), "<|endoftext|> </s> <|im_end|>"),
        (Lamp, '{"lit": true, "dimmed": false}'),
    ],
)
def test_text_that_the_tokenizer_would_change_can_be_written_and_drafted(name, schema, text):
    assert can_write(guide_for(name, schema), text)
    guide = guide_for(name, schema)
    drafter = Drafter(guide.vocabulary, AcceptanceRates(), [], guide, greedy=True, guessing=False)
    draft = drafter.draft([], 32, Effort(0.5))
    assert len(draft) > 1
    for token in draft:
        assert token in allowed(guide)
        guide.consume([token])
    assert text.startswith(text_of(guide))


@pytest.mark.parametrize("name", ["smollm2", "smollm3"])
def test_forced_text_keeps_its_usual_tokens(name):
    guide = guide_for(name, Lamp)
    usual = guide.vocabulary.tokenizer.tokenize_str('{"lit": true')[:2]
    for token in usual:
        assert allowed(guide).tolist() == [token]
        guide.consume([token])


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("schema", "text"), [(str, '"a 日本 😀"'), (Regex("日."), "日😀")])
def test_a_character_with_no_token_of_its_own_can_be_written(schema, text, backend):
    assert can_write(guide_for("gpt2", schema, backend), text)


@pytest.mark.parametrize(
    ("name", "backend"),
    [("smollm3", "auto"), *(("gpt2", backend) for backend in BACKENDS)]
    + [("mistral", backend) for backend in BACKENDS],
)
def test_closed_walks_are_valid_and_in_budget(name, backend):
    for seed in range(2):
        guide = guide_for(name, Story, backend, **closing(20))
        text = walk(guide, random.Random(seed), 20)
        assert guide.stopped, text
        constraint_for(Story).parse(text)


@pytest.mark.parametrize("name", ["mistral", "slow"])
def test_llguidance_serves_sentencepiece_with_byte_tokens(name):
    guide = guide_for(name, Choice(["red apple", "green 梨"]))
    assert (guide.compiled.backend, can_write(guide, "green 梨")) == ("llguidance", True)


def test_other_backends_serve_a_tokenizer_that_llguidance_cannot_read():
    name = "t5"
    schema = Choice(["red apple", "green pear"])
    assert guide_for(name, schema).compiled.backend == "xgrammar"
    for backend in ("auto", "outlines", "lm-format-enforcer"):
        assert can_write(guide_for(name, schema, backend), "green pear")
    with pytest.raises(SchemaError, match="llguidance cannot read this model's tokenizer"):
        guide_for(name, schema, "llguidance")


def test_a_tokenizer_that_loses_spaces_is_refused():
    tokenizer = AutoTokenizer.from_pretrained("google-bert/bert-base-cased")
    with pytest.raises(ValueError, match=hook.TOKENIZER_MARK):
        read_tokenizer(tokenizer, len(tokenizer))
