"""Programs are written against these names. A later release may add to them, and no more."""

import dataclasses
import inspect

import pytest

import asyncsdk

NAMES = """
    AsyncSDKError BlockingClient Choice Client ClosedError ConfigError Delta EngineArgs
    EngineDeadError EngineError EngineStartError Grammar InvalidOutputError LoRA Logprob Options
    Outcome OutputError OverloadedError Partial Plan Regex RequestError Result Rule SchemaError
    Stats Stream TruncatedOutputError Usage
"""
SIGNATURES = {
    "Client": "(model, *, defaults=None, max_in_flight=16384, auto_restart=False, **engine_args)",
    "Client.remote": "(base_url, model=None, api_key=None, *, defaults=None, max_in_flight=16384)",
    "Client.generate": "(self, prompt, *, schema=None, **options)",
    "Client.stream": "(self, prompt, *, schema=None, **options)",
    "Client.sample": "(self, prompt, n, *, schema=None, **options)",
    "Client.map": "(self, rows, prompt, *, schema=None, **options)",
    "Client.chain": "(self, rows, prompt, *, key=None, schema=None, **options)",
    "Client.prepare": "(self, schema, backend='auto')",
    "Stream.partials": "(self, *, skip_stale=False)",
    "Stream.items": "(self, field=None)",
    "Grammar": "(text, *, syntax=None)",
    "LoRA": "(path, name=None)",
}
FIELDS = {
    "Result": """value text reasoning finish_reason usage backend attempts closed_early logprobs
        request_id first_token_seconds total_seconds""",
    "Delta": "text reasoning token_ids logprobs",
    "Usage": "prompt_tokens completion_tokens cached_tokens",
    "Stats": "in_flight queued cache_hits cache_misses cache_size prompt_tokens completion_tokens",
    "Plan": "backend unenforced",
    "Outcome": "index row result error restored",
}
OPTIONS = """
    max_tokens temperature top_p top_k min_p seed stop presence_penalty frequency_penalty
    repetition_penalty logprobs priority timeout system raw lora backend while_compiling
    show_schema retries on_limit thinking extra
"""


def test_names_and_options():
    assert sorted(asyncsdk.__all__) == sorted(NAMES.split())
    assert list(asyncsdk.Options.__annotations__) == OPTIONS.split()


@pytest.mark.parametrize("name", SIGNATURES)
def test_signatures(name):
    target = asyncsdk
    for part in name.split("."):
        target = getattr(target, part)
    parameters = inspect.signature(target).parameters.values()
    bare = inspect.Signature([it.replace(annotation=it.empty) for it in parameters])
    assert str(bare) == SIGNATURES[name]


@pytest.mark.parametrize("name", FIELDS)
def test_fields(name):
    assert [it.name for it in dataclasses.fields(getattr(asyncsdk, name))] == FIELDS[name].split()
