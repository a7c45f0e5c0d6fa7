"""OpenTelemetry spans, as the real SDK records them."""

import asyncio
import json
import threading

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes

from asyncsdk import BlockingClient, Client, SchemaError
from asyncsdk.calls.tracing import CAPTURE_VARIABLE
from asyncsdk.testing import ScriptedEngine


@pytest.fixture
def spans(monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    monkeypatch.delenv(CAPTURE_VARIABLE, raising=False)
    return exporter.get_finished_spans


def test_each_attempt_is_a_span_under_the_callers_with_no_text(spans):
    with (
        BlockingClient(ScriptedEngine('"secret"', "12345")) as client,
        trace.get_tracer("app").start_as_current_span("handler"),
    ):
        result = client.generate("secret", schema={"type": "integer"}, retries=1, temperature=0.5)
    failed, passed, handler = spans()
    assert failed.parent == passed.parent == handler.context
    assert (failed.status.is_ok, failed.attributes["error.type"]) == (False, "InvalidOutputError")
    assert (passed.name, passed.status.is_ok) == ("chat scripted", True)
    assert dict(passed.attributes).items() >= {
        ("gen_ai.request.temperature", 0.5),
        ("gen_ai.output.type", "json"),
        ("gen_ai.response.id", result.request_id),
        ("gen_ai.usage.output_tokens", 2),
    }
    assert "secret" not in failed.to_json() + passed.to_json()
    own = {name for name in passed.attributes if name not in vars(gen_ai_attributes).values()}
    assert own == {"asyncsdk.backend"}


async def test_text_is_recorded_on_request(spans, monkeypatch):
    monkeypatch.setenv(CAPTURE_VARIABLE, "true")
    async with Client(ScriptedEngine("Hello")) as client:
        await client.generate("Hi")
    attributes = spans()[0].attributes
    assert json.loads(attributes["gen_ai.input.messages"]) == [
        {"role": "user", "parts": [{"type": "text", "content": "Hi"}]}
    ]
    assert json.loads(attributes["gen_ai.output.messages"])[0]["parts"][0]["content"] == "Hello"


async def test_every_way_out_ends_the_span(spans):
    async with Client(ScriptedEngine(respond=lambda _: ("word", threading.Event()))) as client:
        async for _ in client.stream("Hi"):
            break
        with pytest.raises(TimeoutError):
            await client.generate("Hi", timeout=0.05)
        with pytest.raises(SchemaError):
            await client.generate("Hi", schema="nonsense")
    assert [it.attributes.get("error.type") for it in spans()] == [
        None,
        "TimeoutError",
        "SchemaError",
    ]
    assert spans()[0].attributes["gen_ai.response.finish_reasons"] == ("abort",)


async def test_a_timeout_during_a_retry_is_traced_as_one(spans):
    async with Client(ScriptedEngine("no number", ("1", threading.Event()))) as client:
        with pytest.raises(TimeoutError):
            await client.generate("Hi", schema=int, retries=1, timeout=0.5)
    assert [it.attributes["error.type"] for it in spans()] == ["InvalidOutputError", "TimeoutError"]


async def test_a_stream_that_timed_out_unread_is_traced_as_a_timeout(spans):
    async with (
        Client(ScriptedEngine(threading.Event())) as client,
        client.stream("Hi", timeout=0.2),
    ):
        while (await client.stats()).in_flight:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
    assert spans()[0].attributes["error.type"] == "TimeoutError"
