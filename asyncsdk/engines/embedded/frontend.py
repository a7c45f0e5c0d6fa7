"""Takes a request to a running vLLM, and its outputs back."""

import math
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from functools import partial
from typing import Any

from asyncsdk._checks import reject_unknown
from asyncsdk.decoding import wire
from asyncsdk.engines.args import EngineArgs
from asyncsdk.engines.base import Request, Summary
from asyncsdk.engines.embedded import settings
from asyncsdk.engines.embedded.adapters import Adapters
from asyncsdk.engines.embedded.guiding import Guiding, HookGuiding, StockGuiding
from asyncsdk.engines.embedded.reasoning import ReasoningSplitter
from asyncsdk.engines.embedded.vllm_api import SAMPLING_FIELDS, Vllm
from asyncsdk.errors import ConfigError, EngineError, RequestError
from asyncsdk.options import DEFAULT_MAX_TOKENS, Options
from asyncsdk.prompts import Prompt, without_system_role
from asyncsdk.result import Delta, Logprob, Stats, Usage
from asyncsdk.schemas.spec import Backend, Plan, Spec

_SAMPLING_OPTIONS = [name for name in Options.__annotations__ if name in SAMPLING_FIELDS]
_MANAGED = {"n", "output_kind", "structured_outputs", "detokenize", "flat_logprobs", "skip_clone"}
_AT_ODDS_WITH_A_SCHEMA = {"ignore_eos", "min_tokens", "allowed_token_ids"}


class Frontend:
    def __init__(self, vllm: Vllm, args: EngineArgs) -> None:
        self._vllm = vllm
        self._args = args
        self._guiding: Guiding = HookGuiding(vllm)
        if args.hook is False:
            self._guiding = StockGuiding(vllm, settings.stock_backend(args))
        self.adapters = Adapters(vllm)

    async def generate(self, request: Request) -> AsyncGenerator[Delta | Summary, None]:
        options = request.options
        extra = dict(options.get("extra") or {})
        template_arguments = dict(extra.pop("chat_template_kwargs", None) or {})
        if "thinking" in options:  # Templates know the switch by either name.
            template_arguments |= dict.fromkeys(
                ("thinking", "enable_thinking"), options["thinking"]
            )
        self._check(request, extra)

        prompt = await self._render(request.prompt, template_arguments)
        prompt_ids = prompt["prompt_token_ids"]
        values = self._sampling_values(options, len(prompt_ids)) | extra
        parser = self._vllm.reasoning_parser(template_arguments)
        splitter = None
        if parser and options.get("thinking", True) and not parser.is_reasoning_end(prompt_ids):
            splitter = ReasoningSplitter(parser, prompt_ids)
            values["skip_special_tokens"] = False  # The markers may be special tokens.
        guidance = request.spec and wire.Guidance(
            request.spec,
            backend=options.get("backend", self._args.backend),
            while_compiling=options.get("while_compiling"),
            close=options.get("on_limit") == "close",
            thinking=template_arguments if splitter else None,
        )
        structure = await self._guiding.structure(guidance) if guidance else None
        priority = options.get("priority") or 0
        send = partial(self._vllm.generate, request.id, prompt, values, structure)

        written = 0
        async with (
            self.adapters.using(options.get("lora")) as adapter,
            aclosing(send(priority=priority, adapter=adapter)) as outputs,
        ):
            async for output in outputs:
                completion = output.outputs[0]
                written += len(completion.token_ids)
                if completion.token_ids or completion.text:
                    yield _delta(completion, splitter, options.get("logprobs") or 0)
        usage = Usage(len(prompt_ids), written, output.num_cached_tokens or 0)
        report = self._guiding.report(completion.stop_reason) if guidance else wire.Report()
        yield _summary(completion, report, usage)

    async def prepare(self, spec: Spec, backend: Backend | None) -> Plan:
        return await self._guiding.prepare(wire.Guidance(spec, backend or self._args.backend))

    async def stats(self) -> Stats:
        return await self._guiding.stats()

    def _check(self, request: Request, extra: Mapping[str, Any]) -> None:
        options = request.options
        if options.get("priority") and self._args.scheduling_policy != "priority":
            raise ConfigError('`priority` needs a client with scheduling_policy="priority".')
        if options.get("thinking") and not self._args.reasoning_parser:
            raise ConfigError("thinking=True needs a client with a `reasoning_parser`.")
        if "lora" in options and not self._args.enable_lora:
            raise ConfigError("`lora` needs a client with enable_lora=True.")
        if self._vllm.speculates and (refused := settings.refused_by_speculation(options)):
            raise ConfigError(
                f"vLLM cannot apply `{refused}` while it speculates. Start the client with "
                "drafts=False, and no `speculative_config`."
            )
        reject_unknown(extra, SAMPLING_FIELDS, "sampling parameter in `extra`:")
        for name in extra:
            if name in _SAMPLING_OPTIONS:
                raise ConfigError(f"{name!r} is an option of its own: move it out of `extra`.")
            if name in _MANAGED:
                raise ConfigError(f"{name!r} cannot be set in `extra`: the SDK manages it.")
            if name in _AT_ODDS_WITH_A_SCHEMA and request.spec and extra[name]:
                raise ConfigError(f"{name!r} cannot go with a schema, which decides what follows.")

    async def _render(self, prompt: Prompt, template_arguments: Mapping[str, Any]) -> Any:
        try:
            if prompt.messages is not None and self._vllm.has_chat_template:
                try:
                    return await self._vllm.render_chat(prompt.messages, template_arguments)
                except Exception as error:
                    if "system" not in str(error).lower() and "roles" not in str(error):
                        raise
                    folded = without_system_role(prompt.messages)
                    return await self._vllm.render_chat(folded, template_arguments)
            if prompt.text is not None:
                return await self._vllm.render_text(prompt.text)
        except Exception as error:
            if "maximum context length" in str(error):
                raise self._too_long() from error
            raise RequestError(f"The prompt cannot be used: {error}") from error
        raise RequestError("This model has no chat template, so its prompt must be a string.")

    def _sampling_values(self, options: Mapping[str, Any], prompt_length: int) -> dict[str, Any]:
        room = self._vllm.max_model_len - prompt_length
        if room < 1:
            raise self._too_long()
        values = self._vllm.sampling_defaults | {
            name: options[name] for name in _SAMPLING_OPTIONS if name in options
        }
        values["max_tokens"] = min(options.get("max_tokens", DEFAULT_MAX_TOKENS), room)
        if isinstance(values.get("stop"), tuple):
            values["stop"] = list(values["stop"])
        if values.get("seed", 0) < 0:  # To vLLM, -1 means no seed.
            values["seed"] %= 2**63
        return values

    def _too_long(self) -> RequestError:
        return RequestError(
            f"The prompt is too long: the context holds {self._vllm.max_model_len} tokens "
            "(max_model_len), for the prompt, any shown schema and the answer together."
        )


def _delta(completion: Any, splitter: ReasoningSplitter | None, top: int) -> Delta:
    token_ids = tuple(completion.token_ids)
    reasoning, text = "", completion.text
    if splitter is not None:
        reasoning, text = splitter.split(text, token_ids)
    logprobs = None
    if completion.logprobs is not None:
        places = zip(token_ids, completion.logprobs, strict=False)
        logprobs = tuple(_logprob(token_id, entries, top) for token_id, entries in places)
    return Delta(text=text, reasoning=reasoning, token_ids=token_ids, logprobs=logprobs)


def _logprob(token_id: int, entries: Mapping[int, Any], top: int) -> Logprob:
    found = {id_: Logprob(id_, it.decoded_token or "", it.logprob) for id_, it in entries.items()}
    possible = [entry for entry in found.values() if math.isfinite(entry.logprob)]
    best = sorted(possible, key=lambda entry: -entry.logprob)[:top]
    return Logprob(token_id, found[token_id].token, found[token_id].logprob, tuple(best))


def _summary(completion: Any, report: wire.Report, usage: Usage) -> Summary:
    report.raise_if_failed()
    reason = completion.finish_reason
    if reason in ("error", "abort"):  # These arrive as ordinary outputs.
        raise EngineError(f"The engine ended the request with the reason {reason!r}.")
    return Summary(
        finish_reason="stop" if reason == "stop" else "length",
        usage=usage,
        backend=report.backend,
        closed_early=report.closed_early,
    )
