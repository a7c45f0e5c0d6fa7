"""The two ways to have vLLM hold a request to its constraint: our hook, or its own backend."""

import asyncio
import json
from abc import ABC, abstractmethod
from typing import Any

from asyncsdk._threads import wait_for
from asyncsdk.decoding import wire
from asyncsdk.decoding.backends.base import Compiled
from asyncsdk.decoding.backends.llguidance import LAYOUT, lark_for
from asyncsdk.decoding.router import router_without_a_model
from asyncsdk.engines.embedded.vllm_api import Structure, Vllm
from asyncsdk.errors import ConfigError, SchemaError
from asyncsdk.result import Stats
from asyncsdk.schemas.spec import BackendName, Plan


class Guiding(ABC):
    @abstractmethod
    async def structure(self, guidance: wire.Guidance) -> Structure:
        """What to send along with a request."""

    @abstractmethod
    def report(self, stop_reason: object) -> wire.Report:
        """How a request was guided, given the stop reason of its last output."""

    @abstractmethod
    async def prepare(self, guidance: wire.Guidance) -> Plan: ...

    @abstractmethod
    async def stats(self) -> Stats: ...


class HookGuiding(Guiding):
    def __init__(self, vllm: Vllm) -> None:
        self._vllm = vllm

    async def structure(self, guidance: wire.Guidance) -> Structure:
        # The placeholder makes vLLM ask the hook for a grammar; the real one rides beside it.
        # The hook also tracks thinking itself, to count it in the budget.
        return Structure({"json_object": True}, extra_args={wire.KEY: guidance.encode()})

    def report(self, stop_reason: object) -> wire.Report:
        return wire.Report.from_stop_reason(stop_reason)

    async def prepare(self, guidance: wire.Guidance) -> Plan:
        return wire.Report.decode(await self._vllm.ask_hook("prepare", guidance.encode())).plan()

    async def stats(self) -> Stats:
        return wire.decode_stats(await self._vllm.ask_hook("stats"))


class StockGuiding(Guiding):
    """Constraints are still rewritten and tried out, here in the host, before vLLM sees them."""

    def __init__(self, vllm: Vllm, backend: BackendName) -> None:
        self._vllm = vllm
        self._backend = backend
        self._router = router_without_a_model()

    async def structure(self, guidance: wire.Guidance) -> Structure:
        compiled = await self._compile(guidance)
        fields = await asyncio.to_thread(_stock_fields, compiled)
        return Structure(fields, after_thinking=guidance.thinking)

    def report(self, stop_reason: object) -> wire.Report:
        return wire.Report(self._backend)

    async def prepare(self, guidance: wire.Guidance) -> Plan:
        return Plan(self._backend, (await self._compile(guidance)).program.unenforced)

    async def stats(self) -> Stats:
        cache = self._router.cache
        return Stats(
            in_flight=await self._vllm.count_requests(),
            cache_hits=cache.hits,
            cache_misses=cache.misses,
            cache_size=len(cache),
        )

    async def _compile(self, guidance: wire.Guidance) -> Compiled:
        if guidance.backend not in ("auto", self._backend):
            raise _needs_hook(f"backend={guidance.backend!r}, beside {self._backend},")
        if guidance.while_compiling:
            raise _needs_hook("`while_compiling`")
        if guidance.close:
            raise _needs_hook('on_limit="close"')
        try:
            return await wait_for(self._router.route(wire.Guidance(guidance.spec, self._backend)))
        except SchemaError as cached:  # A copy, as each raise adds to an error's traceback.
            raise SchemaError(str(cached.with_traceback(None)), **vars(cached)) from None


def _needs_hook(what: str) -> ConfigError:
    return ConfigError(f"{what} needs the hook, and this engine runs without it.")


def _stock_fields(compiled: Compiled) -> dict[str, Any]:
    program = compiled.program
    if compiled.backend != "llguidance":
        return {"grammar" if program.kind == "lark" else program.kind: program.text}
    if program.kind == "json":
        return {"json": json.dumps(json.loads(program.text) | {"x-guidance": LAYOUT})}
    return {"grammar": lark_for(program)}
