"""Sends constrained requests to the hook, whichever of vLLM's routes they came by."""

import copy
import json
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from vllm.exceptions import GenerationError, RetryableRequestError, VLLMValidationError
from vllm.sampling_params import StructuredOutputsParams

from asyncsdk.decoding import wire
from asyncsdk.engines.remote.bodies import AT_ODDS_WITH_A_SCHEMA
from asyncsdk.engines.remote.protocol import Wishes
from asyncsdk.errors import EngineError, OverloadedError, RequestError, SchemaError
from asyncsdk.schemas.constraint import resolve
from asyncsdk.schemas.forms import Choice
from asyncsdk.schemas.spec import Backend, Spec
from asyncsdk.server.fields import NO_WHITESPACE_PATTERN, read_wishes


class GuidedGenerate:
    """Stands in for `AsyncLLM.generate`. The hook reads only guidance that was written here."""

    def __init__(self, engine: Any, default_backend: Backend) -> None:
        self._generate = engine.generate
        self._default_backend = default_backend

    async def __call__(
        self, prompt: Any, sampling_params: Any, request_id: str, **keywords: Any
    ) -> AsyncGenerator[Any, None]:
        wishes = Wishes()
        try:
            wishes = read_wishes(sampling_params.extra_args)
            params = await self._routed(sampling_params, wishes, keywords)
            async with aclosing(self._generate(prompt, params, request_id, **keywords)) as outputs:
                async for output in outputs:
                    if wire.KEY in (params.extra_args or ()):
                        _read_reports(output, keep=wishes.report)
                    yield output
        # Left to itself, vLLM would call each of these "Internal server error".
        except SchemaError as error:
            report = wire.Report.of_failure(error).encode()
            raise _Refusal(str(error), parameter=report if wishes.report else None) from None
        except RequestError as error:
            raise _Refusal(str(error)) from None
        except OverloadedError as error:
            raise RetryableRequestError(str(error)) from None
        except EngineError as error:
            raise GenerationError(str(error)) from None

    async def _routed(self, given: Any, wishes: Wishes, keywords: dict[str, Any]) -> Any:
        """Return the parameters to run with, and adjust vLLM's `keywords` to them."""
        params = copy.copy(given)
        extra_args = {key: it for key, it in (given.extra_args or {}).items() if key != wire.KEY}
        if (spec := await _spec(given.structured_outputs, wishes)) is not None:
            for name in AT_ODDS_WITH_A_SCHEMA:
                if getattr(given, name):
                    raise RequestError(f"`{name}` cannot go with a constraint.")
            # The hook tracks thinking itself, to count it in the budget.
            thinks = keywords.get("reasoning_ended") is False
            parser_keywords = keywords.get("reasoning_parser_kwargs") or {}
            keywords["reasoning_ended"] = True
            params.structured_outputs = StructuredOutputsParams(json_object=True)
            extra_args[wire.KEY] = wire.Guidance(
                spec,
                backend=wishes.backend or self._default_backend,
                while_compiling=wishes.while_compiling,
                close=wishes.close,
                thinking=parser_keywords.get("chat_template_kwargs", {}) if thinks else None,
            ).encode()
        elif given.structured_outputs is not None and wishes.backend not in (None, "auto"):
            raise RequestError("A backend cannot be chosen for a structural tag.")
        params.extra_args = extra_args or None
        return params


class _Refusal(VLLMValidationError):  # type: ignore[misc]
    def __str__(self) -> str:
        return str(self.args[0])  # Without the parameter, which has a field of its own.


async def _spec(structured: Any, wishes: Wishes) -> Spec | None:
    """Structural tags, and grammars that vLLM's own parsers write, keep to the stock path."""
    if structured is None:
        return None
    if structured.whitespace_pattern is not None:
        raise RequestError(NO_WHITESPACE_PATTERN)
    if isinstance(structured.json, str):
        return Spec("json", structured.json)
    if structured.json is not None or structured.json_object:
        schema = {"type": "object"} if structured.json is None else structured.json
        return Spec("json", json.dumps(schema, separators=(",", ":")))
    if structured.regex is not None:
        return Spec("regex", structured.regex)
    if structured.choice is not None:
        return (await resolve(Choice(structured.choice))).spec
    if structured.grammar is not None and wishes.syntax is not None:
        return Spec(wishes.syntax, structured.grammar)
    return None


def _read_reports(output: Any, *, keep: bool) -> None:
    for completion in output.outputs:
        report = wire.Report.from_stop_reason(completion.stop_reason)
        report.raise_if_failed()
        if report.backend is not None and not keep:
            completion.stop_reason = None
