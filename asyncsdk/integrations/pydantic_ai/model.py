"""The model, and the stream through which each of its responses passes."""

from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from pydantic_ai import (
    ModelMessage,
    ModelProfile,
    ModelResponse,
    ModelResponseStreamEvent,
    ModelSettings,
    RequestUsage,
    RunContext,
)
from pydantic_ai.models import Model, ModelRequestParameters, StreamedResponse

from asyncsdk import (
    Client,
    ClosedError,
    ConfigError,
    Delta,
    OutputError,
    Stream,
    TruncatedOutputError,
)
from asyncsdk.client import stream_step
from asyncsdk.integrations.pydantic_ai.requests import as_messages, as_options, as_schema, as_tools
from asyncsdk.types.tools import new_tool_call_id

_SYSTEM = "asyncsdk"
_PROFILE = ModelProfile(
    supports_json_schema_output=True,
    default_structured_output_mode="native",
    supports_thinking=True,
    supports_inline_system_prompts=True,
)


class LocalModel(Model[Any]):
    """A Pydantic AI model whose tool calls and outputs are held to their schemas by the mask.

    Args:
        client: A started client, embedded or remote. Its `defaults` apply, and you close it.
        settings: Pydantic AI's settings for every request.

    Example:
        agent = Agent(LocalModel(client), output_type=Invoice)
        print((await agent.run("Acme billed 12.50")).output)
    """

    unsupported_settings = frozenset({"extra_headers", "extra_body", "service_tier", "max_retries"})

    def __init__(self, client: Client, *, settings: ModelSettings | None = None) -> None:
        if not isinstance(client, Client):
            raise ConfigError(f"LocalModel takes a Client (got {client!r:.60}).")
        super().__init__(settings=settings, profile=_PROFILE)
        self._client = client

    @property
    def model_name(self) -> str:
        return self._client.model

    @property
    def system(self) -> str:
        return _SYSTEM

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        async with self._open(messages, model_settings, model_request_parameters) as response:
            async for _ in response:
                pass
            return response.get()

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncGenerator[StreamedResponse]:
        async with self._open(messages, model_settings, model_request_parameters) as response:
            yield response

    @asynccontextmanager
    async def _open(
        self,
        history: list[ModelMessage],
        given_settings: ModelSettings | None,
        parameters: ModelRequestParameters,
    ) -> AsyncGenerator[StreamedResponse]:
        prepared, parameters = self.prepare_request(given_settings, parameters)
        settings = prepared or {}
        instructions = self._get_instruction_parts(history, parameters) or ()
        messages = as_messages(history, (part.content for part in instructions))
        options = as_options(settings, parameters)
        conversation_id = history[-1].conversation_id
        if conversation_id and self._client.defaults.get("cache_salt") is None:
            options["cache_salt"] = f"Pydantic AI {conversation_id}"
        schema = as_schema(parameters)
        tools, choice = as_tools(settings.get("tool_choice"), parameters)
        if tools:
            several = settings.get("parallel_tool_calls", True)
            stream = await stream_step(
                self._client,
                messages,
                tools,
                schema=schema,
                tool_choice=choice,
                several=several,
                options=options,
            )
        else:
            stream = self._client.stream(messages, schema=schema, **options)
        async with stream:
            yield _Response(parameters, stream, self.model_name)


@dataclass
class _Response(StreamedResponse):
    _stream: Stream[Any]
    _model_name: str
    _timestamp: datetime = field(default_factory=lambda: datetime.now(UTC))
    _has_text: bool = False

    @property
    def model_name(self) -> str:
        return self._model_name

    @property
    def provider_name(self) -> str:
        return _SYSTEM

    @property
    def provider_url(self) -> None:
        return None

    @property
    def timestamp(self) -> datetime:
        return self._timestamp

    async def close_stream(self) -> None:
        await self._stream.aclose()

    def get_stream_cancel_errors(self) -> tuple[type[BaseException], ...]:
        return (ClosedError,)

    async def _get_event_iterator(self) -> AsyncIterator[ModelResponseStreamEvent]:
        has_calls = False
        try:
            async for delta in self._stream:
                has_calls |= bool(delta.tool_call_pieces)
                for event in self._events(delta):
                    yield event
            result = await self._stream.result()
            usage, is_cut_off = result.usage, result.finish_reason == "length"
        except OutputError as error:  # The agent validates too, and has retries of its own.
            usage, is_cut_off = error.usage, isinstance(error, TruncatedOutputError)
        self.finish_reason = "length" if is_cut_off else "tool_call" if has_calls else "stop"
        self._usage = RequestUsage(
            input_tokens=usage.prompt_tokens,
            output_tokens=usage.completion_tokens,
            cache_read_tokens=usage.cached_tokens,
        )

    def _events(self, delta: Delta) -> Iterator[ModelResponseStreamEvent]:
        parts = self._parts_manager
        if delta.reasoning:
            yield from parts.handle_thinking_delta(
                vendor_part_id="thinking", content=delta.reasoning
            )
        # Blank lines may precede a call, and would count as a text answer.
        if text := delta.text if self._has_text else delta.text.lstrip():
            self._has_text = True
            yield from parts.handle_text_delta(vendor_part_id="text", content=text)
        for position, name, arguments in delta.tool_call_pieces:
            yield from parts.handle_tool_call_delta_events(
                vendor_part_id=position,
                tool_name=name,
                args=arguments,
                tool_call_id=name and new_tool_call_id(),
            )
