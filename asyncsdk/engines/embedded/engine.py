"""The embedded engine's life: import, build, warm up, serve, shut down."""

import asyncio
import importlib.util
import os
import threading
import warnings
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, aclosing, suppress
from typing import TYPE_CHECKING

from asyncsdk.engines.args import EngineArgs
from asyncsdk.engines.base import Engine, Request, Summary, new_request_id
from asyncsdk.engines.embedded import companions, settings
from asyncsdk.engines.embedded.children import Lifeline
from asyncsdk.engines.embedded.manners import (
    environment_put_back,
    no_hub_bars,
    preload_torch,
    quiet_logging,
    short_collections,
)
from asyncsdk.engines.embedded.progress import show_progress
from asyncsdk.engines.embedded.trial import HookError, may_be_the_hooks_fault, try_hook
from asyncsdk.errors import (
    ConfigError,
    EngineDeadError,
    EngineStartError,
    RequestError,
)
from asyncsdk.options import Options
from asyncsdk.prompts import build_prompt
from asyncsdk.result import Delta, Stats
from asyncsdk.schemas.spec import Backend, Plan, Spec

if TYPE_CHECKING:
    from asyncsdk.engines.embedded.frontend import Frontend
    from asyncsdk.engines.embedded.vllm_api import Vllm

NOT_INSTALLED = (
    "vLLM is not installed. In a checkout of asyncsdk, run `pip install '.[gpu]'` for a GPU, or "
    "`uv sync` for a CPU. With pip, a CPU needs "
    "`pip install '.[cpu]' --extra-index-url https://download.pytorch.org/whl/cpu`."
)
_HOOKLESS = (
    "asyncsdk runs on vLLM's stock structured output. Values are still validated, but "
    'on_limit="close" and a backend for each request are refused. The hook is off because {why}'
)

# The engine arguments that a checkpoint counts as part of the model.
_MODEL_ARGUMENTS = {"revision", "tokenizer", "dtype", "quantization", "reasoning_parser", "backend"}

# A build borrows the process's environment, so two cannot overlap.
_build_lock = threading.Lock()


class EmbeddedEngine(Engine):
    """vLLM's `AsyncLLM`, with its core in a child process."""

    def __init__(self, args: EngineArgs, defaults: Options) -> None:
        self.model = args.model
        if name := settings.refused_by_speculation(defaults):
            if args.drafts is True:
                raise ConfigError(f"The default `{name}` cannot go with drafts: pass drafts=False.")
            args = args.model_copy(update={"drafts": False})
        self.args = args
        # Without the hook one backend serves all, so it has to be the one that calls will ask for.
        backend = defaults.get("backend", "auto")
        self._hookless_args = args.model_copy(
            update={"hook": False, "backend": args.backend if backend == "auto" else backend}
        )
        self._keeps_hook = args.hook is True
        self._warned = False
        self._phase = ""
        self._abandoned = False
        self._lifeline: Lifeline | None = None
        self._vllm: Vllm | None = None
        self._frontend: Frontend | None = None

    @property
    def dead(self) -> bool:
        return self._vllm is not None and self._vllm.dead

    def identity(self) -> dict[str, object]:
        chosen = self.args.model_dump(include=_MODEL_ARGUMENTS, exclude_defaults=True)
        return super().identity() | chosen

    async def start(self) -> None:
        if importlib.util.find_spec("vllm") is None:
            raise ConfigError(NOT_INSTALLED)
        why = "of hook=False."
        if self.args.hook is not False:
            try:
                await self._start(self.args)
                self._keeps_hook = True  # It works here, so a later failure has another cause.
                return
            except EngineStartError as error:
                if self._keeps_hook or not may_be_the_hooks_fault(error):
                    raise
                why = f"it does not work with vLLM {settings.vllm_version()}. {error}"
            await self.aclose()
        try:
            await self._start(self._hookless_args)
        except ConfigError as error:
            if self.args.hook is not False:
                error.add_note(f"The hook was tried first, but {why}")
            raise
        if not self._warned:
            self._warned = True
            warnings.warn(_HOOKLESS.format(why=why), RuntimeWarning, stacklevel=1)

    async def aclose(self) -> None:
        frontend = self._frontend
        vllm, self._vllm, self._frontend = self._vllm, None, None
        async with AsyncExitStack() as steps:  # Last first, and each even after a cancellation.
            if self._lifeline is not None:
                steps.callback(self._lifeline.close)
            if vllm is not None:
                steps.push_async_callback(vllm.aclose)
            if frontend is not None:
                steps.push_async_callback(frontend.adapters.aclose)

    async def generate(self, request: Request) -> AsyncGenerator[Delta | Summary, None]:
        assert self._frontend is not None
        assert self._lifeline is not None
        try:
            async with aclosing(self._frontend.generate(request)) as events:
                async for event in events:
                    yield event
        except EngineDeadError as error:
            if cause := self._lifeline.cause():
                error.add_note(f"The engine reported: {cause}")
            raise

    async def prepare(self, spec: Spec, backend: Backend | None) -> Plan:
        assert self._frontend is not None
        return await self._frontend.prepare(spec, backend)

    async def stats(self) -> Stats:
        assert self._frontend is not None
        return await self._frontend.stats()

    async def _start(self, args: EngineArgs) -> None:
        self._phase, self._abandoned = "Importing vLLM", False
        self._lifeline = lifeline = Lifeline()
        progress = asyncio.create_task(show_progress(self.model, lambda: self._phase))
        building = asyncio.create_task(asyncio.to_thread(self._build, args, lifeline))
        try:
            await asyncio.shield(building)
            self._phase = "Warming up"
            await self._warm_up()
            if args.hook is not False:
                await try_hook(self)
        except asyncio.CancelledError:
            self._abandoned = True
            lifeline.close()  # The children end, and the build fails with them.
            await asyncio.gather(building, return_exceptions=True)
            raise
        except ConfigError:
            raise
        except Exception as error:
            cause = _explain(self.model, error, lifeline.cause())
            raise EngineStartError(cause, log=lifeline.output()) from error
        finally:
            progress.cancel()
            await asyncio.wait([progress])

    def _build(self, args: EngineArgs, lifeline: Lifeline) -> None:
        with (
            _build_lock,
            environment_put_back(),
            quiet_logging(),
            short_collections(),
            lifeline.adopting(),
        ):
            os.environ.update(settings.environment(args))
            preload_torch()
            companions.hide_broken()
            from asyncsdk.engines.embedded import frontend, vllm_api

            vllm_api.hide_from_model_inspection()
            # The first schema would wait for this import, and the collector would walk its objects.
            importlib.import_module("asyncsdk.schemas.building")
            if vllm_api.on_cpu():
                os.environ.update(settings.cpu_environment(args))
            self._phase = f"Loading {self.model}"
            if not self._abandoned:
                arguments = settings.vllm_arguments(args, on_cpu=vllm_api.on_cpu())
                optional = args.drafts == "auto" and settings.has_hook_drafts(arguments)
                with no_hub_bars():
                    self._vllm = vllm_api.Vllm(arguments, drafts_optional=optional)
                self._frontend = frontend.Frontend(self._vllm, args)
                self.default_temperature = self._vllm.sampling_defaults.get("temperature", 1.0)

    async def _warm_up(self) -> None:
        """Pay the first request's one-off costs now."""
        request = Request(new_request_id(), build_prompt("Hi", {}), None, {"max_tokens": 2})
        with suppress(RequestError):  # Such as a context too short for the chat template.
            async for _ in self.generate(request):
                pass


def _explain(model: str, error: Exception, child_cause: str | None) -> str:
    own = str(error) if isinstance(error, HookError) else f"{type(error).__name__}: {error}"
    cause = child_cause or own
    if child_cause is None and "Failed core proc(s)" in cause and "-9" in cause:
        cause = "its process was killed, most likely for lack of memory"
    if isinstance(error, ImportError) and (error.name or "").startswith("vllm"):
        tested = " and ".join(it.rstrip(".") for it in settings.TESTED_VLLM)
        cause += f". This is vLLM {settings.vllm_version()}; asyncsdk is tested with {tested}."
    return f"The engine could not start {model!r}: {cause}"
