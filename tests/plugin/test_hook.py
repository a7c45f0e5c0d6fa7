"""The parts of the hook that need vLLM's classes, but no engine."""

import math

import pytest
from transformers import AutoTokenizer
from vllm import SamplingParams
from vllm.reasoning import ReasoningParserManager
from vllm.v1.request import Request

from asyncsdk.decoding.drafts.drafter import Drafter
from asyncsdk.plugin.drafts.writer import DraftWriter
from asyncsdk.plugin.scheduler import _answer_openers, _bans
from tests.decoding.harness import vocabulary
from tests.models import SMALL


@pytest.mark.parametrize(("name", "openers"), [("qwen3", ["<tool_call>"]), ("deepseek_r1", [])])
def test_a_tool_call_is_found_to_open_the_answer(name, openers):
    tokenizer = AutoTokenizer.from_pretrained(SMALL)
    tokenizer.add_tokens(["<think>", "</think>", "<tool_call>", "</tool_call>"])
    parser = ReasoningParserManager.get_reasoning_parser(name)(tokenizer)
    assert tokenizer.convert_ids_to_tokens(_answer_openers(parser)) == openers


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


def drafts_after_prose(earlier, later):
    """Two requests write a phrase. Return the draft of a third that has begun it."""
    writer = DraftWriter(vocabulary(), 8)
    for written, options in [([50, 60], earlier), ([50, 60], earlier), ([50], later)]:
        params = SamplingParams(seed=options.get("seed"), temperature=options.get("temperature", 1))
        request = Request("id", [5], params, None, cache_salt=options.get("salt"))
        request.append_output_token_ids(written)
        ((_, draft),) = writer.write([request])
    return draft


def test_prose_is_drafted_from_other_requests_unless_a_salt_or_a_seed_forbids_it():
    assert drafts_after_prose({}, {}) == [60]
    assert drafts_after_prose({"salt": "secret"}, {}) == []
    assert drafts_after_prose({}, {"seed": 1}) == []


def test_sampled_prose_is_no_guide_to_greedy_prose():
    assert drafts_after_prose({}, {"temperature": 0}) == []
