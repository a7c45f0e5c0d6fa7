"""Programs are written against these names. A later release may add to them, and no more."""

import dataclasses
import importlib
import inspect
from pathlib import Path

import pytest

import asyncsdk

REFERENCE = (Path(__file__).parents[2] / "docs" / "reference.md").read_text(encoding="utf-8")

NAMES = """
    AsyncSDKError BlockingClient Choice Client ClosedError ConfigError Delta EngineArgs
    EngineDeadError EngineError EngineStartError Grammar InvalidOutputError LoRA Logprob Options
    Outcome OutputError OverloadedError Partial Plan Regex RequestError Result Rule SchemaError
    Stats Stream TruncatedOutputError Usage Evidence Examples Quote Report Image Step
    ToolCall
"""
SIGNATURES = {
    "Client": "(model, *, defaults=None, max_in_flight=16384, auto_restart=False, **engine_args)",
    "Client.remote": "(base_url, model=None, api_key=None, *, defaults=None, max_in_flight=16384)",
    "Client.generate": "(self, prompt, *, schema=None, **options)",
    "Client.stream": (
        "(self, prompt, *, schema=None, tools=None, approve=None, max_steps=8, "
        "tool_choice='auto', **options)"
    ),
    "Client.sample": "(self, prompt, n, *, schema=None, **options)",
    "Client.map": "(self, rows, prompt, *, schema=None, check=None, **options)",
    "Client.chain": "(self, rows, prompt, *, key=None, schema=None, check=None, **options)",
    "Client.classify": "(self, prompt, labels, **options)",
    "Client.evaluate": "(self, pairs, *, schema, **options)",
    "Client.extract": "(self, document, *, schema, **options)",
    "Client.render": "(self, prompt, *, schema=None, tools=None, tool_choice='auto', **options)",
    "Client.step": "(self, prompt, *, tools, schema=None, tool_choice='auto', **options)",
    "Client.run": (
        "(self, prompt, *, tools, schema=None, approve=None, max_steps=8, tool_choice='auto', "
        "**options)"
    ),
    "Image": "(source)",
    "integrations.pydantic_ai:LocalModel": "(client, *, settings=None)",
    "Examples": "(pairs, k=4, embed=None)",
    "Report.threshold": "(self, precision, *, confidence=0.9, rows=False)",
    "tuning:tune": "(model, pairs, *, schema, out, **options)",
    "Client.prepare": "(self, schema, backend='auto')",
    "Stream.partials": "(self, *, skip_stale=False)",
    "Stream.items": "(self, field=None)",
    "Grammar": "(text, *, syntax=None)",
    "LoRA": "(path, name=None, *, revision=None)",
    "Regex": "(pattern)",
    "Choice": "(options)",
    "BlockingClient": "(model, **arguments)",
    "testing:ScriptedEngine": (
        "(*replies, respond=None, token_size=4, delay=0.0, context_length=None)"
    ),
    "integrations.web:lifespan": "(client)",
    "integrations.web:health": "(request)",
    "integrations.web:ResultResponse": "(call, *, headers=None, background=None)",
    "integrations.web:SSEResponse": (
        "(stream, *, view='deltas', field=None, ping=15, send_timeout=30, headers=None, "
        "background=None)"
    ),
    "integrations.notebook:show": "(stream)",
    "integrations.notebook:to_dataframe": "(outcomes)",
    "integrations.ray:application": "(model, *, flags=(), **deployment_options)",
}
FIELDS = {
    "Result": """value text reasoning finish_reason usage backend attempts closed_early logprobs
        request_id first_token_seconds total_seconds evidence probabilities source messages
        dropped_messages""",
    "Step": "tool_calls answer messages reasoning usage dropped_messages",
    "ToolCall": "id name arguments",
    "Evidence": "probability span",
    "Delta": "text reasoning token_ids logprobs tool_call tool_result",
    "Usage": "prompt_tokens completion_tokens cached_tokens",
    "Stats": "in_flight queued cache_hits cache_misses cache_size prompt_tokens completion_tokens",
    "Plan": "backend unenforced",
    "Outcome": "index row result error restored",
    "Logprob": "token_id token logprob top",
}
OPTIONS = """
    max_tokens temperature top_p top_k min_p seed stop presence_penalty frequency_penalty
    repetition_penalty logprobs priority timeout system raw lora backend while_compiling
    show_schema retries on_limit thinking extra special_tokens examples evidence thinking_budget
    cache_salt on_overflow
"""
ENGINE_ARGUMENTS = """
    model tokenizer tokenizer_mode revision code_revision tokenizer_revision trust_remote_code dtype
    quantization tensor_parallel_size pipeline_parallel_size data_parallel_size
    distributed_executor_backend disable_custom_all_reduce max_model_len gpu_memory_utilization
    kv_cache_memory_bytes seed enforce_eager enable_lora max_loras max_lora_rank max_cpu_loras
    max_num_seqs max_num_batched_tokens enable_prefix_caching scheduling_policy reasoning_parser
    speculative_config backend drafts hook enable_log_requests disable_log_stats extra
"""


def test_names_and_options():
    assert [name for name in NAMES.split() if f"`{name}" not in REFERENCE] == []
    assert list(asyncsdk.EngineArgs.model_fields) == ENGINE_ARGUMENTS.split()
    assert sorted(asyncsdk.__all__) == sorted(NAMES.split())
    assert list(asyncsdk.Options.__annotations__) == OPTIONS.split()


@pytest.mark.parametrize("name", SIGNATURES)
def test_signatures(name):
    module, _, path = name.rpartition(":")
    target = importlib.import_module(f"asyncsdk.{module}") if module else asyncsdk
    for part in path.split("."):
        target = getattr(target, part)
    parameters = inspect.signature(target).parameters.values()
    bare = inspect.Signature([it.replace(annotation=it.empty) for it in parameters])
    assert str(bare) == SIGNATURES[name]
    assert f"`{path}{SIGNATURES[name].replace('self, ', '')}`" in REFERENCE


@pytest.mark.parametrize("name", FIELDS)
def test_fields(name):
    assert [it.name for it in dataclasses.fields(getattr(asyncsdk, name))] == FIELDS[name].split()
    assert ", ".join(f"`{it}`" for it in FIELDS[name].split()) in REFERENCE
