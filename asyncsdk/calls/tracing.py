"""A span for each request, in OpenTelemetry's conventions for generative AI."""

import json
import os
import sys
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from asyncsdk.engines.host import Mailbox
from asyncsdk.errors import OutputError, TruncatedOutputError
from asyncsdk.types import Message, Prompt, Request, Result, Usage
from asyncsdk.types.messages import Part, is_text, parts_of

if TYPE_CHECKING:
    from opentelemetry.trace import Span

CAPTURE_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"

_RECORDED_OPTIONS = (
    *("max_tokens", "temperature", "top_p", "top_k", "seed"),
    *("presence_penalty", "frequency_penalty"),
)


def start_span(model: str, prompt: Prompt, options: Mapping[str, Any]) -> "RequestSpan | None":
    """Start a span under the current one. Returns `None` if the program records no spans."""
    # A program that records spans has imported the API already. Others should not wait for it.
    if not hasattr(sys.modules.get("opentelemetry.trace"), "get_tracer"):
        return None
    from opentelemetry import trace

    operation = "text_completion" if prompt.messages is None else "chat"
    attributes = {
        "gen_ai.operation.name": operation,
        "gen_ai.provider.name": "vllm",
        "gen_ai.request.model": model,
        **{
            f"gen_ai.request.{name}": options[name] for name in _RECORDED_OPTIONS if name in options
        },
    }
    if stop := options.get("stop"):
        attributes["gen_ai.request.stop_sequences"] = [stop] if isinstance(stop, str) else stop
    span = trace.get_tracer("asyncsdk").start_span(
        f"{operation} {model}", kind=trace.SpanKind.CLIENT, attributes=attributes
    )
    return RequestSpan(span) if span.is_recording() else None


class RequestSpan:
    """The span of one attempt. It holds the prompt and the output only if asked to."""

    def __init__(self, span: "Span") -> None:
        self._span = span
        self._started_at = time.monotonic()
        setting = os.environ.get(CAPTURE_VARIABLE, "").lower()
        self._capture = setting in ("true", "span_only", "span_and_event")

    def describe(self, request: Request) -> None:
        is_json = request.spec is not None and request.spec.kind == "json"
        self._set({"output.type": "json" if is_json else "text", "response.id": request.id})
        if self._capture:
            messages = request.prompt.messages or [{"role": "user", "content": request.prompt.text}]
            self._set({"input.messages": _as_json([_message(message) for message in messages])})

    def end(self, outcome: Result[Any] | Exception | None, mailbox: Mailbox | None) -> None:
        """An outcome of `None` means that the caller gave up, which is no error."""
        if isinstance(outcome, Result):
            self._record_output(outcome.text, outcome.finish_reason, outcome.usage)
            assert mailbox is not None
            self._set({"response.time_to_first_chunk": mailbox.first_token_at - self._started_at})
            if outcome.backend:
                self._span.set_attribute("asyncsdk.backend", outcome.backend)
        elif isinstance(outcome, OutputError):
            reason = "length" if isinstance(outcome, TruncatedOutputError) else "stop"
            self._record_output(outcome.text, reason, outcome.usage)
            self._record_error(outcome)
        else:
            written = mailbox.usage_so_far().completion_tokens if mailbox else 0
            self._set({"usage.output_tokens": written})
            if outcome is not None:
                self._record_error(outcome)
            else:
                self._set({"response.finish_reasons": ["abort"]})
        self._span.end()

    def _record_output(self, text: str, reason: str, usage: Usage) -> None:
        self._set(
            {
                "response.finish_reasons": [reason],
                "usage.input_tokens": usage.prompt_tokens,
                "usage.output_tokens": usage.completion_tokens,
                "usage.cache_read.input_tokens": usage.cached_tokens,
            }
        )
        if self._capture:
            message = _message({"role": "assistant", "content": text}) | {"finish_reason": reason}
            self._set({"output.messages": _as_json([message])})

    def _record_error(self, error: Exception) -> None:
        from opentelemetry.trace import StatusCode

        self._span.set_attribute("error.type", type(error).__name__)
        # An error's message may quote the prompt or the output.
        self._span.set_status(StatusCode.ERROR, str(error) if self._capture else None)

    def _set(self, attributes: Mapping[str, Any]) -> None:
        self._span.set_attributes({f"gen_ai.{name}": value for name, value in attributes.items()})


def _message(message: Message) -> dict[str, Any]:
    parts = parts_of(message.get("content") or None)
    return {"role": message["role"], "parts": [_part(part) for part in parts]}


def _part(part: Part) -> object:
    if isinstance(part, str):
        return {"type": "text", "content": part}
    return {"type": "text", "content": part.get("text")} if is_text(part) else part


def _as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
