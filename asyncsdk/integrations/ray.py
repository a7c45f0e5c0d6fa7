"""A Ray Serve application whose replicas each hold an engine, for `Client.remote` to talk to."""

from collections.abc import Sequence
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any

from asyncsdk import ConfigError, EngineArgs

if TYPE_CHECKING:
    from fastapi import FastAPI
    from ray.serve import Application

__all__ = ["application"]

# Ray's own default of 5 would leave an engine too few requests to batch.
_ONGOING_REQUESTS = 256


def application(
    model: str | EngineArgs, *, flags: Sequence[str] = (), **deployment_options: Any
) -> "Application":
    """Return an application for `ray.serve.run`. Each replica answers as `asyncsdk serve` does.

    Args:
        model: A hub id or a folder, or a whole `EngineArgs`.
        flags: Flags of `asyncsdk serve`, such as `--default-schema` or `--lora-modules`. Files are
            read on each replica's node. Set the address and TLS in Ray, not here.
        **deployment_options: Those of `ray.serve.deployment`, such as `num_replicas`.
            `max_ongoing_requests` defaults to the engine's `max_num_seqs`, or to 256.

    Raises:
        ConfigError: Ray Serve is not installed, or an argument is not valid.

    Example:
        ray.serve.run(application("HuggingFaceTB/SmolLM2-360M-Instruct", num_replicas=2))
        client = Client.remote("http://127.0.0.1:8000/v1")
    """
    try:
        from ray import serve
    except ImportError as error:
        raise ConfigError("Ray Serve is not installed: add asyncsdk's `ray` extra.") from error
    if isinstance(flags, str) or not all(isinstance(flag, str) for flag in flags):
        raise ConfigError("`flags` is a list of strings, such as ['--max-model-len', '2048'].")
    args = model if isinstance(model, EngineArgs) else EngineArgs(model)
    ongoing = args.max_num_seqs or _ONGOING_REQUESTS
    options: dict[str, Any] = {"name": "asyncsdk", "max_ongoing_requests": ongoing}
    try:
        deployment = serve.deployment(**options | deployment_options)(serve.ingress()(_Replica))
    except (TypeError, ValueError) as error:
        raise ConfigError(f"Ray Serve refuses these options: {error}") from error
    bound: Application = deployment.bind(args, list(flags))
    return bound


class _Replica:
    """One engine behind the server's app. Ray awaits `__init__` and `__del__`."""

    async def __init__(self, args: EngineArgs, flags: list[str]) -> None:  # type: ignore[misc]
        self._stack = AsyncExitStack()
        from asyncsdk.server.launch import running_app  # Only the replicas need vLLM.

        self._app = await self._stack.enter_async_context(running_app(flags, args))
        self._engine = self._app.state.engine_client

    def __serve_build_asgi_app__(self) -> "FastAPI":
        return self._app

    async def check_health(self) -> None:
        """Raise if the engine has died, so that Ray replaces the replica."""
        await self._engine.check_health()

    async def __del__(self) -> None:
        await self._stack.aclose()
