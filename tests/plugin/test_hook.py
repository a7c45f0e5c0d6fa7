"""The parts of the hook that need vLLM's classes, but no engine."""

import math
from types import SimpleNamespace
from uuid import uuid4

import pytest
from vllm import SamplingParams
from vllm.sampling_params import StructuredOutputsParams
from vllm.v1.request import Request

from asyncsdk import Regex
from asyncsdk.decoding.drafts.drafter import Drafter
from asyncsdk.plugin import held_tokens
from asyncsdk.plugin.drafts.writer import DraftWriter
from asyncsdk.plugin.grammar import GuidedGrammar
from asyncsdk.plugin.scheduler import _bans
from tests.decoding.harness import EOS, guide_for, text_of, vocabulary


def test_only_an_infinite_bias_is_a_ban():
    assert _bans(SamplingParams(logit_bias={5: -100.0}), vocabulary()) is None
    assert _bans(SamplingParams(logit_bias={5: -math.inf}), vocabulary()).options == "`logit_bias`"


def test_a_failure_to_draft_costs_only_that_requests_drafts(monkeypatch, caplog):
    def draft(self, output, limit, effort):
        return [1 // limit]

    monkeypatch.setattr(Drafter, "draft", draft)
    running = [Request(str(n), [5], SamplingParams(max_tokens=n), None) for n in (1, 2)]
    writer = DraftWriter(vocabulary(), 8, on_gpu=False)
    for _ in range(2):
        assert [tokens for _, tokens in writer.write(running)] == [[], [1]]
    assert caplog.text.count("Drafting failed") == 1


def test_only_requests_with_one_salt_learn_from_each_other():
    writer = DraftWriter(vocabulary(), 8, on_gpu=False)
    line = b"one two three four five six seven eight nine ten"

    def draft(salt):
        """Begin to copy the prompt, and then write something else."""
        params = SamplingParams(temperature=0, max_tokens=99)
        request = Request(uuid4().hex, vocabulary().encode(line), params, None, cache_salt=salt)
        drafts = []
        for text in (line[:27], b"!!!!!!!!"):
            request.append_output_token_ids(vocabulary().encode(text))
            drafts += [tokens for _, tokens in writer.write([request])]
        return drafts[0]

    first = draft("a")
    assert first
    assert [draft("a") for _ in range(30)][-1] == []
    assert [draft("b"), *(draft(None) for _ in range(30))] == [first] * 31


class Holding:
    """Passes tokens through `held_tokens` and then to the grammar, as vLLM's scheduler does."""

    def __init__(self, pattern, **sampling):
        self.scheduler = SimpleNamespace(return_sampling_mask=False, aux_output_connector=None)
        self.scheduler._update_request_with_output = lambda _, tokens: (tokens, EOS in tokens)
        held_tokens.install(self.scheduler)
        structured = StructuredOutputsParams(json_object=True)
        params = SamplingParams(stream_interval=3, structured_outputs=structured, **sampling)
        self.request = Request("1", [5], params, None)
        self.grammar = GuidedGrammar(guide_for(Regex(pattern)), [])
        self.request.structured_output_request.grammar = self.grammar

    def write(self, text):
        """Return what each token's step sends, or `None` for a refusal."""
        sent = []
        for token in vocabulary().byte_tokens(text.encode()):
            tokens, _ = self.scheduler._update_request_with_output(self.request, [token])
            is_allowed = not tokens or self.grammar.accept_tokens("1", tokens)
            sent.append(vocabulary().decode(tokens).decode() if is_allowed else None)
        return sent


def test_tokens_are_held_but_the_mask_moves_on():
    holding = Holding("abcdef")
    assert holding.write("abcdef") == ["a", "", "", "bcd", "", ""]
    assert text_of(holding.grammar.guide) == "abcdef"
    tokens, stopped = holding.scheduler._update_request_with_output(holding.request, [EOS])
    assert (vocabulary().decode(tokens), stopped) == (b"ef", True)
    assert holding.grammar.accept_tokens("1", tokens)
    assert holding.grammar.is_terminated()


def test_a_refused_token_is_not_held():
    assert Holding("abcdef").write("abx") == ["a", "", None]


@pytest.mark.parametrize("sampling", [{"stop": ["x"]}, {"logprobs": 0}])
def test_nothing_is_held_that_the_host_needs_at_each_step(sampling):
    assert Holding("abcdef", **sampling).write("abc") == ["a", "b", "c"]
