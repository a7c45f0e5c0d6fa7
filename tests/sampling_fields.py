"""Every field of vLLM's `SamplingParams`, with good and bad values, and what each must do."""

import math
from typing import Any, NamedTuple

from asyncsdk import Choice, ConfigError, Options, Regex, RequestError

LINE = "alpha beta gamma delta.\n"
PROMPT = LINE * 6 + "alpha"
"""The model copies it, so most of the answer is drafted."""
COPY = " beta gamma delta.\nalpha beta gamma delta.\n"
BASE = {"cache_salt": "fields", "prompt": PROMPT, "raw": True, "temperature": 0, "max_tokens": 11}
CHAT = {"prompt": "Reply with yes or no: is fire hot?", "raw": False}
END, PERIOD, ZERO, VOCABULARY = 2, 30, 32, 49152
BAD_TOKEN_IDS = ([VOCABULARY], [-1], [2**70], ["x"], [1.5], 5, "none")


class Case(NamedTuple):
    """`outcome` is an error, a warning, or a check that takes the result and its deltas."""

    value: Any
    outcome: Any
    others: dict[str, Any] = {}  # noqa: RUF012

    def options(self, field):
        own = field in Options.__annotations__
        given = {field: self.value} if own else {}
        extra = self.others.get("extra", {}) | ({} if own else {field: self.value})
        return BASE | self.others | given | {"extra": extra}


def refused(*values, **others):
    return [Case(value, (ConfigError, RequestError), others) for value in values]


def writes(text):
    return lambda result, deltas: result.text == text


def departs(result, deltas):
    return not COPY.startswith(result.text)


def runs(result, deltas):
    return result.usage.completion_tokens > 0


def repeats_itself(result, deltas):
    token_ids = [token_id for delta in deltas for token_id in delta.token_ids]
    return len(set(token_ids)) < len(token_ids)


def lists(*token_ids):
    def check(result, deltas):
        tops = [{entry.token_id for entry in position.top} for position in result.logprobs]
        return tops == [set(token_ids)] * result.usage.completion_tokens

    return check


def lists_periods_where_allowed(result, deltas):
    return all(
        [entry.token_id for entry in position.top] == [PERIOD] * (position.token_id == PERIOD)
        for position in result.logprobs
    )


copies = writes(COPY)
HOT = {"temperature": 2.0, "seed": 1}
ONLY_THE_END = {"extra": {"allowed_token_ids": [END]}}
ONLY_TWO = {"extra": {"allowed_token_ids": [ZERO, ZERO + 1]}}

FIELDS = {
    # Options of their own.
    "max_tokens": [Case(3, writes(" beta gamma delta")), *refused(0, 2**70)],
    "temperature": [Case(2.0, departs, {"seed": 1}), Case(1e-300, copies), *refused(math.nan, 3)],
    "top_k": [Case(1, copies, HOT), Case(2**31 - 1, departs, HOT), *refused(-2, 2**70, 1.5)],
    "top_p": [Case(1e-3, copies, HOT), Case(1e-300, runs, HOT), *refused(0, 2)],
    "min_p": refused(0.1, 2),  # Beside drafts, on vLLM 0.32.
    "seed": [Case(-1, departs, HOT), Case(2**63 - 1, departs, HOT), *refused(2**63, "x")],
    "stop": [
        Case(" delta", writes(" beta gamma")),
        *refused([""], [5], [f"word {number}" for number in range(100_000)]),
    ],
    "presence_penalty": [Case(-2.0, repeats_itself, {"prompt": "The"}), *refused(3)],
    "frequency_penalty": [Case(-2.0, repeats_itself, {"prompt": "The"}), *refused(math.inf)],
    "repetition_penalty": [
        Case(10.0, departs),
        Case(1e-30, runs, HOT),
        Case(1e30, departs, HOT),
        *refused(0, math.inf, 1e-300, 1e300),
    ],
    "logprobs": [
        Case(20, lambda result, _: [len(entry.top) for entry in result.logprobs] == [20] * 11),
        *refused(-1, 21, 2**70),
    ],
    # Passed through `extra`.
    "stop_token_ids": [
        Case([PERIOD], writes(" beta gamma delta")),
        Case({PERIOD}, writes(" beta gamma delta")),
        *refused(*BAD_TOKEN_IDS),
    ],
    "ignore_eos": [
        Case(True, lambda result, _: result.finish_reason == "length", ONLY_THE_END),
        *refused("yes"),
        *refused(True, schema=bool),
    ],
    "min_tokens": [
        Case(
            6,
            lambda result, _: result.usage.completion_tokens >= 6,
            {"extra": {"stop_token_ids": [PERIOD]}},
        ),
        *refused(-1, 12, "x", 2**70),
        *refused(1, **ONLY_THE_END),
        *refused(1, extra={"stop_token_ids": list(range(VOCABULARY))}),
    ],
    "allowed_token_ids": [
        Case([ZERO], writes("0" * 11)),
        Case([ZERO], writes("0" * 11), HOT),
        *refused([], [ZERO] * 1_000_000, *BAD_TOKEN_IDS),
    ],
    "bad_words": [
        Case(["gamma"], departs),
        Case([" gamma delta"], lambda result, _: not result.text.startswith(" beta gamma delta.")),
        *refused("gamma", [""], [5], ["\ud800"], ["ab " * 1_000_000], list(map(str, range(500)))),
        *refused(["0", "1"], **ONLY_TWO),
        *refused(["a", "b"], schema=Choice(["a", "b"])),
        *refused(["a", "b"], schema=Choice(["a", "b"]), **HOT),
    ],
    "logit_bias": refused({5: 1.0}, {5: math.nan}, {"x": 1}, 5),  # Beside drafts, on vLLM 0.32.
    "logprob_token_ids": [
        Case([5, 6], lists(5, 6), {"logprobs": 2}),
        Case([7, 8, 9], lists(7, 8, 9), {"logprobs": 3, **HOT}),
        Case([], lists(), {"logprobs": 0}),
        Case(
            [5, PERIOD],
            lists_periods_where_allowed,
            {"logprobs": 2, "schema": Regex(r" beta gamma delta\.[01]")},
        ),
        Case([5, 6], UserWarning),
        *refused([5, 6], list(range(1000)), *BAD_TOKEN_IDS, logprobs=1),
    ],
    "include_stop_str_in_output": [
        Case(True, writes(" beta gamma delta"), {"stop": " delta"}),
        *refused("no"),
    ],
    "skip_special_tokens": [
        Case(False, writes("<|im_start|>" * 11), {"extra": {"allowed_token_ids": [1]}}),
        Case(True, writes(""), {"extra": {"allowed_token_ids": [1]}}),
        *refused("no"),
    ],
    "spaces_between_special_tokens": [Case(False, copies), *refused("no")],
    "stream_interval": [
        Case(2**62, lambda _, deltas: len(deltas) <= 2, {"prompt": "1, 2, 3, 4, 5,"}),
        *refused(0, "x", 2**70),
    ],
    "skip_reading_prefix_cache": [
        Case(True, lambda result, _: result.usage.cached_tokens == 0),
        Case(False, lambda result, _: result.usage.cached_tokens > 0),
        *refused("no"),
    ],
    "repetition_detection": [
        Case(
            {"max_pattern_size": 2**62, "min_count": 2},
            lambda result, _: (result.finish_reason, result.text) == ("length", "00"),
            {"extra": {"allowed_token_ids": [ZERO]}},
        ),
        *refused(5, {"max_pattern_size": 2, "min_count": "x"}),
    ],
    "extra_args": [
        Case({"asyncsdk": "{", "own": [1]}, copies),
        *refused(5, {1: 2}, {"own": object()}, {"own": 2**70}, {"kv_transfer_params": 5}),
    ],
    "chat_template_kwargs": [Case({"unused": 1}, runs, CHAT), *refused(5, "x", {1: 2}, **CHAT)],
    # These need an engine that was started for them.
    "thinking_token_budget": refused(4, -2, 1.5, "x"),
    "trace_decode_token_ids": refused([5], [], *BAD_TOKEN_IDS),
    "watermarking": [Case(True, UserWarning), Case(False, copies), *refused("no")],
    # These cannot change a result.
    "prompt_logprobs": [Case(2, UserWarning), Case(-1, UserWarning)],
    "prompt_logprob_token_ids": [Case([[5]], UserWarning)],
    "prompt_logprob_start": [Case(1, UserWarning)],
    "routed_experts_prompt_start": [Case(10**6, UserWarning)],
    "output_text_buffer_length": [Case(-5, UserWarning)],
    # The SDK sets these.
    "n": refused(2),
    "output_kind": refused(0),
    "structured_outputs": refused({"regex": "a"}),
    "detokenize": refused(False),
    "flat_logprobs": refused(True),
    "skip_clone": refused(True),
}


def fields_of_vllm():
    from asyncsdk.engines.vllm_api import SAMPLING_FIELDS

    return {*SAMPLING_FIELDS, "chat_template_kwargs"}
