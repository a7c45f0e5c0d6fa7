"""The two ways to enforce a constraint: through our hook, or with vLLM's own backend."""

import asyncio
import json
from abc import ABC, abstractmethod
from typing import Any

from asyncsdk.decoding.backends.base import Compiled
from asyncsdk.decoding.backends.llguidance import lark_for
from asyncsdk.decoding.offline import router_without_a_model
from asyncsdk.engines.vllm_api import Vllm, VllmConstraint
from asyncsdk.protocol import hook
from asyncsdk.schemas.json.as_grammar import LAYOUT
from asyncsdk.support.threads import wait_for
from asyncsdk.types import BackendName, Plan, Stats


class Guiding(ABC):
    """Everything that `Frontend` does differently with the hook and without it."""

    @abstractmethod
    async def constraint(self, guidance: hook.Guidance, salt: str) -> VllmConstraint:
        """Return the constraint to send to vLLM with a request."""

    @abstractmethod
    def enforcement(self, stop_reason: object) -> hook.Enforcement:
        """Tell how a request was guided, from the stop reason of its last output."""

    @abstractmethod
    async def prepare(self, guidance: hook.Guidance) -> Plan: ...

    @abstractmethod
    async def stats(self) -> Stats: ...


class HookGuiding(Guiding):
    """The hook compiles and enforces each constraint, in the core."""

    def __init__(self, vllm: Vllm) -> None:
        self._vllm = vllm

    async def constraint(self, guidance: hook.Guidance, salt: str) -> VllmConstraint:
        # `json_object` is a placeholder that makes vLLM ask the hook for a grammar. The real
        # constraint goes in `extra_args`. The hook tracks thinking, to count it in `max_tokens`.
        return VllmConstraint({"json_object": True}, extra_args={hook.KEY: guidance.encode()})

    def enforcement(self, stop_reason: object) -> hook.Enforcement:
        return hook.Enforcement.from_stop_reason(stop_reason)

    async def prepare(self, guidance: hook.Guidance) -> Plan:
        answer = await hook.ask_to_prepare(self._vllm.ask_each_hook, guidance)
        return hook.Enforcement.decode(answer).plan()

    async def stats(self) -> Stats:
        return hook.total_stats(await self._vllm.ask_each_hook("stats"))


class StockGuiding(Guiding):
    """vLLM enforces each constraint, after the host has rewritten it and test-compiled it."""

    def __init__(self, vllm: Vllm, backend: BackendName) -> None:
        self._vllm = vllm
        self._backend = backend
        self._router = router_without_a_model()

    async def constraint(self, guidance: hook.Guidance, salt: str) -> VllmConstraint:
        compiled = await self._compile(guidance, salt)
        fields = await asyncio.to_thread(_stock_fields, compiled)
        return VllmConstraint(fields)

    def enforcement(self, stop_reason: object) -> hook.Enforcement:
        return hook.Enforcement(self._backend)

    async def prepare(self, guidance: hook.Guidance) -> Plan:
        return Plan(self._backend, (await self._compile(guidance)).program.unenforced)

    async def stats(self) -> Stats:
        return self._router.cache.stats(await self._vllm.count_requests())

    async def _compile(self, guidance: hook.Guidance, salt: str | None = None) -> Compiled:
        compiled = self._router.route(
            hook.Guidance(guidance.spec, {"backend": self._backend}, source=guidance.source), salt
        )
        try:
            return await wait_for(compiled)
        finally:
            compiled.cancel()


def _stock_fields(compiled: Compiled) -> dict[str, Any]:
    program = compiled.program
    if compiled.backend != "llguidance":
        return {"grammar" if program.kind == "lark" else program.kind: program.text}
    if program.kind == "json" and program.source is None:
        return {"json": json.dumps(json.loads(program.text) | {"x-guidance": LAYOUT})}
    return {"grammar": lark_for(program)}
