"""Runs requests on a started vLLM, and turns its outputs into events."""

import math
import uuid
import warnings
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from typing import Any

from asyncsdk.engines import rules, settings
from asyncsdk.engines.args import EngineArgs
from asyncsdk.engines.embedded.adapters import Adapters
from asyncsdk.engines.embedded.guiding import Guiding, HookGuiding, StockGuiding
from asyncsdk.engines.extra import check_extra
from asyncsdk.engines.rendering.prompts import Prompts
from asyncsdk.engines.scoring import LabelScorer, Reading
from asyncsdk.engines.shared_starts import SharedStarts
from asyncsdk.engines.tuned_task import TunedTask
from asyncsdk.engines.vllm_api import SAMPLING_FIELDS, Vllm
from asyncsdk.errors import ConfigError
from asyncsdk.formats.model import OVERRIDE_THINKING, UNREAD_THOUGHT
from asyncsdk.formats.reader import TurnReader
from asyncsdk.formats.turn import Turn
from asyncsdk.protocol import hook
from asyncsdk.support import vllm_versions
from asyncsdk.types import (
    Backend,
    Delta,
    Event,
    Logprob,
    LoRA,
    Options,
    Plan,
    Rendering,
    Request,
    Spec,
    Stats,
    Usage,
)
from asyncsdk.types.options import mask_options

_EXTRA_FIELDS = {*SAMPLING_FIELDS, "chat_template_kwargs"} - Options.__annotations__.keys()
_TOKENS_IN_AN_UNREAD_DELTA = 32
_USUAL_OPENING = "<think>"
_THINKING_NEEDS = "a model whose chat template shows its thinking, or a `reasoning_parser`"
_NO_THOUGHT_WITHOUT_HOOK = (
    "Without the hook, vLLM cannot tell where this model's thought ends and a schema starts. "
    f"{OVERRIDE_THINKING}."
)


class Frontend:
    """The part of the embedded engine that serves requests. Each start builds a new one."""

    def __init__(self, vllm: Vllm, args: EngineArgs) -> None:
        self._vllm = vllm
        self._default_backend = args.backend
        self._missing_features = _missing_features(args, speculates=vllm.speculates)
        self._stock_backend = settings.stock_backend(args) if args.hook is False else None
        self._guiding: Guiding = (
            StockGuiding(vllm, self._stock_backend) if self._stock_backend else HookGuiding(vllm)
        )
        self._prompts = Prompts(vllm.renderer, args.reasoning_parser)
        self._names_parser = bool(args.reasoning_parser)
        self._told: set[str | None] = {None}
        self._scorer = LabelScorer(self._prompts.encode, self._tokens_of)
        self._starts = SharedStarts(self._tokens_of)
        self.adapters = Adapters(vllm, args)

    def generate(self, request: Request) -> AsyncGenerator[Event, None]:
        self._check(request)
        return self._score(request) if request.labels else self._write(request)

    async def render(self, request: Request) -> Rendering:
        self._check(request)
        return await self._prompts.measure(request, rules.template_arguments(request.options))

    async def can_think(self) -> bool:
        return (await self._prompts.format({})).can_think

    async def task_of(self, lora: LoRA) -> TunedTask | None:
        rules.check_features({"lora": lora}, self._missing_features)
        return await self.adapters.task_of(lora)

    async def _tokens_of(self, request: Request) -> list[int]:
        prompt = await self._prompts.render(request, rules.template_arguments(request.options))
        return list(prompt["prompt_token_ids"])

    async def _salted_prompt(self, request: Request) -> Any:
        prompt = await self._prompts.render(request, rules.template_arguments(request.options))
        return {**prompt, "cache_salt": await self._starts.cache_salt(request)}

    async def _score(self, request: Request) -> AsyncGenerator[Event, None]:
        if not self._vllm.scores_labels:
            raise ConfigError(
                "Scoring labels needs the SDK's CPU worker, which comes with the hook, or vLLM's "
                "V2 model runner. On this engine it would corrupt other requests."
            )
        options = request.options
        prompt = await self._salted_prompt(request)

        async def read(tokens: list[int], sampling: dict[str, Any]) -> Reading:
            outputs = self._vllm.generate(
                f"{request.id}-{uuid.uuid4().hex[:8]}",
                {**prompt, "prompt_token_ids": tokens},
                {**sampling, "detokenize": False},
                None,
                priority=options.get("priority") or 0,
                adapter=adapter,
            )
            steps: list[tuple[int, Mapping[int, float]]] = []
            async with aclosing(outputs):
                async for output in outputs:
                    completion = output.outputs[0]
                    for token, entries in zip(
                        completion.token_ids, completion.logprobs or (), strict=False
                    ):
                        steps.append((token, {id_: each.logprob for id_, each in entries.items()}))
            return Reading(steps, output.num_cached_tokens or 0)

        async with self.adapters.using(options.get("lora")) as adapter:
            events = await self._scorer.answer(
                request, prompt["prompt_token_ids"], self._vllm.max_model_len, read
            )
        for event in events:
            yield event

    async def _write(self, request: Request) -> AsyncGenerator[Event, None]:
        prompt, turn = await self._prompt_and_turn(request)
        options, prompt_ids = request.options, prompt["prompt_token_ids"]
        sampling = self._vllm.sampling_defaults | rules.vllm_parameters(options)
        sampling["logprobs"] = options.get("logprobs")
        sampling.pop("chat_template_kwargs", None)
        reader = TurnReader.for_turn(turn, sampling)
        # Evidence finds its tokens' places from each delta, and a reader must stop in time.
        if not (request.streamed or "logprobs" in options or (reader and sampling.get("stop"))):
            sampling.setdefault("stream_interval", _TOKENS_IN_AN_UNREAD_DELTA)
        if turn.thinks:
            sampling["max_tokens"] = rules.max_tokens_with_thinking(options)
        elif request.greedy:
            sampling["temperature"] = 0
        if turn.framing:
            sampling["stop"] = None  # The reader applies these, and only to the answer.
        sampling["max_tokens"] = min(
            sampling["max_tokens"], self._vllm.max_model_len - len(prompt_ids)
        )
        constraint = None
        if request.spec or turn.tool_calls:
            guidance = self._guidance(request.spec, options)
            guidance = replace(
                guidance, framing=turn.framing, source=request.source, tool_calls=turn.tool_calls
            )
            constraint = await self._guiding.constraint(guidance, request.salt)
        if constraint and self._stock_backend and turn.thinks:
            constraint = constraint._replace(after_thinking=rules.template_arguments(options))
        priority = options.get("priority") or 0
        send = partial(self._vllm.generate, request.id, prompt, sampling, constraint)

        token_count, start = 0, ""
        async with (
            self.adapters.using(options.get("lora")) as adapter,
            aclosing(send(priority=priority, adapter=adapter)) as outputs,
        ):
            async for output in outputs:
                completion = output.outputs[0]
                token_count += len(completion.token_ids)
                if completion.token_ids or completion.text or (reader and output.finished):
                    yield _delta(completion, reader, sampling)
                if reader and reader.has_stopped:
                    break
                start += completion.text if len(start) < len(_USUAL_OPENING) else ""
        if start.startswith(_USUAL_OPENING) and request.prompt.messages and not turn.format.thought:
            self._tell_once(UNREAD_THOUGHT)
        usage = Usage(len(prompt_ids), token_count, output.num_cached_tokens or 0)
        reason = "stop" if reader and reader.has_stopped else completion.finish_reason
        enforcement = hook.Enforcement()
        if constraint:
            enforcement = self._guiding.enforcement(completion.stop_reason)
        rules.check_bad_words(reason, enforcement, sampling.get("bad_words"))
        yield rules.summarise(reason, enforcement, usage)

    async def _prompt_and_turn(self, request: Request) -> tuple[Any, Turn]:
        options = request.options
        arguments = rules.template_arguments(options)
        format = await self._prompts.format(arguments)
        if not format.can_think:
            rules.check_features(options, {"thinking": _THINKING_NEEDS})
        if request.tools is not None and self._stock_backend:
            raise ConfigError("`tools` needs the hook, and this engine runs without it.")
        prompt = await self._salted_prompt(request)
        is_raw, thinking = request.prompt.messages is None, options.get("thinking")
        if is_raw and not (self._names_parser if thinking is None else thinking):
            return prompt, Turn(format)
        turn = Turn.after(
            prompt["prompt_token_ids"],
            format,
            arguments,
            request.tools,
            has_schema=request.spec is not None,
            is_raw=is_raw,
        )
        self._tell_once(format.notice)
        self._tell_once(format.tools.notice if request.tools else None)
        if turn.thinks and request.spec and self._stock_backend and not self._names_parser:
            if thinking:
                raise ConfigError(_NO_THOUGHT_WITHOUT_HOOK)
            self._tell_once(f"{_NO_THOUGHT_WITHOUT_HOOK} Until then, it answers with no thought.")
            return await self._prompt_and_turn(
                replace(request, options={**options, "thinking": False})
            )
        return prompt, turn

    def _tell_once(self, notice: str | None) -> None:
        if notice not in self._told:
            self._told.add(notice)
            warnings.warn(str(notice), stacklevel=1)

    async def prepare(self, spec: Spec, backend: Backend | None) -> Plan:
        return await self._guiding.prepare(
            self._guidance(spec, {"backend": backend} if backend else {})
        )

    async def stats(self) -> Stats:
        return await self._guiding.stats()

    def _check(self, request: Request) -> None:
        rules.check_features(request.options, self._missing_features)
        check_extra(request, _EXTRA_FIELDS)
        extra = request.options.get("extra") or {}
        if extra.get("watermarking") is True and not self._vllm.watermarks:
            message = "`watermarking` has no effect: the engine has no `watermark_config`."
            warnings.warn(message, stacklevel=1)

    def _guidance(self, spec: Spec | None, options: Options) -> hook.Guidance:
        stock_backend = self._stock_backend
        if stock_backend and (option := rules.option_needing_hook(options, stock_backend)):
            raise ConfigError(
                f"{option} needs the hook, and this engine runs without it, on {stock_backend}."
            )
        return hook.Guidance(spec, mask_options({"backend": self._default_backend, **options}))


def _missing_features(args: EngineArgs, *, speculates: bool) -> dict[rules.Feature, str]:
    missing: dict[rules.Feature, str] = {}
    if args.scheduling_policy != "priority":
        missing["priority"] = 'a client with scheduling_policy="priority"'
    if not args.enable_lora:
        missing["adapters"] = "a client with enable_lora=True"
    if speculates and vllm_versions.speculation_limits_sampling():
        missing["no_speculation"] = "a client with drafts=False and no `speculative_config`"
    return missing


def _delta(completion: Any, reader: TurnReader | None, sampling: Mapping[str, Any]) -> Delta:
    token_ids = tuple(completion.token_ids)
    logprobs = None
    if completion.logprobs is not None:
        positions = zip(token_ids, completion.logprobs, strict=False)
        logprobs = tuple(_logprob(token_id, entries, sampling) for token_id, entries in positions)
    if reader is None:
        return Delta(text=completion.text, token_ids=token_ids, logprobs=logprobs)
    reasoning, text, pieces = reader.read(token_ids, is_last=completion.finish_reason is not None)
    return Delta(
        text=text,
        reasoning=reasoning,
        token_ids=token_ids,
        logprobs=logprobs,
        tool_call_pieces=pieces,
    )


def _logprob(token_id: int, entries: Mapping[int, Any], sampling: Mapping[str, Any]) -> Logprob:
    found = {
        id_: Logprob(id_, entry.decoded_token or "", entry.logprob)
        for id_, entry in entries.items()
    }
    listed = [found[id_] for id_ in dict.fromkeys(sampling.get("logprob_token_ids") or found)]
    possible = [entry for entry in listed if math.isfinite(entry.logprob)]
    best = sorted(possible, key=lambda entry: -entry.logprob)[: sampling["logprobs"]]
    return Logprob(token_id, found[token_id].token, found[token_id].logprob, tuple(best))
