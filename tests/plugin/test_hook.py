"""The parts of the hook that need vLLM's classes, but no engine."""

import math
from uuid import uuid4

from vllm import SamplingParams
from vllm.v1.request import Request

from asyncsdk.decoding.drafts.drafter import Drafter
from asyncsdk.plugin.drafts.writer import DraftWriter
from asyncsdk.plugin.scheduler import _bans
from tests.decoding.harness import vocabulary


def test_only_an_infinite_bias_is_a_ban():
    assert _bans(SamplingParams(logit_bias={5: -100.0}), vocabulary()) is None
    assert _bans(SamplingParams(logit_bias={5: -math.inf}), vocabulary()).options == "`logit_bias`"


def test_a_failure_to_draft_costs_only_that_requests_drafts(monkeypatch, caplog):
    def draft(self, output, limit, threshold):
        return [1 // limit]

    monkeypatch.setattr(Drafter, "draft", draft)
    running = [Request(str(n), [5], SamplingParams(max_tokens=n), None) for n in (1, 2)]
    writer = DraftWriter(vocabulary(), 8)
    for _ in range(2):
        assert [tokens for _, tokens in writer.write(running)] == [[], [1]]
    assert caplog.text.count("Drafting failed") == 1


def test_only_requests_with_one_salt_learn_from_each_other():
    writer, line = DraftWriter(vocabulary(), 8), b"one two three four five six seven eight nine ten"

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
