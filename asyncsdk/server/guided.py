"""Sends constrained requests to the hook, whichever of vLLM's routes they came by."""

import copy
import json
from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial
from typing import Any

import msgspec
from vllm.exceptions import GenerationError, RetryableRequestError, VLLMValidationError
from vllm.sampling_params import StructuredOutputsParams

from asyncsdk.engines.extra import AT_ODDS_WITH_A_SCHEMA
from asyncsdk.engines.rules import check_bad_words
from asyncsdk.engines.sampler_limits import SamplerLimits, check_sendable
from asyncsdk.errors import EngineError, OverloadedError, RequestError, SchemaError, UnquotableError
from asyncsdk.formats.turn import Turn
from asyncsdk.protocol import hook
from asyncsdk.protocol.server import HookFields
from asyncsdk.schemas.constraint import resolve
from asyncsdk.schemas.forms import Choice
from asyncsdk.schemas.json import unwrap
from asyncsdk.server.fields import NO_WHITESPACE_PATTERN, read_hook_fields
from asyncsdk.server.turns import current_chat, until_answers_stop
from asyncsdk.types import Backend, Spec


class GuidedGenerate:
    """Wraps `AsyncLLM.generate`, to turn a request's constraint into guidance for the hook.

    A client cannot write guidance itself: its entry in `extra_args` is always replaced or dropped.
    """

    def __init__(self, engine: Any, default_backend: Backend) -> None:
        self._generate = engine.generate
        self._limits = SamplerLimits(engine)
        self._default_backend = default_backend

    async def __call__(
        self, prompt: Any, sampling_params: Any, request_id: str, **keywords: Any
    ) -> AsyncGenerator[Any, None]:
        fields = HookFields()
        try:
            check_sendable(sampling_params)
            self._limits.check(sampling_params)
            fields = read_hook_fields(sampling_params.extra_args)
            chat = current_chat.get()
            turn = chat.turn_after(prompt.get("prompt_token_ids") or ()) if chat else None
            params = await self._with_guidance(sampling_params, fields, turn, keywords)
            generate = partial(self._generate, prompt, request_id=request_id, **keywords)
            if turn is not None and turn.framing and params.stop:
                generate = partial(until_answers_stop, generate, turn)
            async with aclosing(generate(params)) as outputs:
                async for output in outputs:
                    if hook.KEY in (params.extra_args or ()):
                        _read_enforcements(output, params, keep=fields.is_from_sdk)
                    yield output
        # vLLM would report any error that is not its own as "Internal server error".
        except (SchemaError, UnquotableError) as error:
            failure = hook.Enforcement.of_failure(error).encode()
            raise _BadRequest(
                str(error), parameter=failure if fields.is_from_sdk else None
            ) from None
        except RequestError as error:
            raise _BadRequest(str(error)) from None
        except OverloadedError as error:
            raise RetryableRequestError(str(error)) from None
        except EngineError as error:
            raise GenerationError(str(error)) from None

    async def _with_guidance(
        self, given: Any, fields: HookFields, turn: Turn | None, keywords: dict[str, Any]
    ) -> Any:
        """Return the parameters to run with, and adjust vLLM's `keywords` to them."""
        params = _for_thinking_or_not(given, fields, thinks=turn is not None and turn.thinks)
        calls = turn.tool_calls if turn else None
        backend = fields.options.get("backend")
        extra_args = dict(given.extra_args or {})
        extra_args.pop(hook.KEY, None)
        spec = await _spec(given.structured_outputs, fields)
        if spec or calls:
            for name in AT_ODDS_WITH_A_SCHEMA:
                if getattr(given, name):
                    raise RequestError(f"`{name}` cannot go with a constraint.")
            keywords["reasoning_ended"] = True  # The hook follows the thought itself.
            params.structured_outputs = StructuredOutputsParams(json_object=True)
            extra_args[hook.KEY] = hook.Guidance(
                spec,
                {**fields.options, "backend": backend or self._default_backend},
                framing=turn.framing if turn else None,
                source=fields.source,
                tool_calls=calls,
            ).encode()
        elif given.structured_outputs is not None and backend not in (None, "auto"):
            raise RequestError("A backend cannot be chosen for a structural tag.")
        params.extra_args = extra_args or None
        return params


def _for_thinking_or_not(given: Any, fields: HookFields, *, thinks: bool) -> Any:
    params = copy.copy(given)
    if thinks:
        return params
    if fields.answer_tokens is not None:
        params.max_tokens = min(params.max_tokens, fields.answer_tokens)
    if fields.greedy:
        return msgspec.structs.replace(params, temperature=0.0, top_p=1.0, top_k=0, min_p=0.0)
    return params


class _BadRequest(VLLMValidationError):  # type: ignore[misc]
    def __str__(self) -> str:
        return str(self.args[0])  # Without the parameter, which has a field of its own.


async def _spec(structured: Any, fields: HookFields) -> Spec | None:
    """Return the constraint for the hook. Structural tags and vLLM's own grammars have none."""
    if structured is None:
        return None
    if structured.whitespace_pattern is not None:
        raise RequestError(NO_WHITESPACE_PATTERN)
    if isinstance(structured.json, str):
        return Spec("json", unwrap(structured.json))
    if structured.json is not None or structured.json_object:
        schema = {"type": "object"} if structured.json is None else structured.json
        return Spec("json", unwrap(json.dumps(schema, separators=(",", ":"))))
    if structured.regex is not None:
        return Spec("regex", structured.regex)
    if structured.choice is not None:
        return (await resolve(Choice(structured.choice))).spec
    if structured.grammar is not None and fields.syntax is not None:
        return Spec(fields.syntax, structured.grammar)
    return None


def _read_enforcements(output: Any, params: Any, *, keep: bool) -> None:
    """Raise a failure that the hook reported. Unless `keep`, restore a plain stop reason."""
    for completion in output.outputs:
        enforcement = hook.Enforcement.from_stop_reason(completion.stop_reason)
        enforcement.raise_if_failed()
        check_bad_words(completion.finish_reason, enforcement, params.bad_words)
        if enforcement.backend is not None and not keep:
            completion.stop_reason = None
