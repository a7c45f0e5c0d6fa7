"""Ties a client to an app's life, and reports on its health."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import asdict
from typing import Any

import anyio
from starlette.requests import Request
from starlette.responses import JSONResponse

from asyncsdk import Client, ConfigError

_PROBE_EVERY_SECONDS = 1.0
# An idle engine answers within this. A busy one answers between steps, which can take seconds.
_PATIENCE_SECONDS = 0.01


def lifespan(client: Client) -> Callable[[Any], AbstractAsyncContextManager[dict[str, Any]]]:
    """Start `client` before the app serves, and close it after. It is `request.state.client`."""

    @asynccontextmanager
    async def run(_app: object) -> AsyncIterator[dict[str, Any]]:
        async with client, anyio.create_task_group() as group:
            monitor = _Monitor(client)
            await monitor.probe()
            group.start_soon(monitor.watch)
            yield {"client": client, "asyncsdk_monitor": monitor}
            group.cancel_scope.cancel()

    return run


async def health(request: Request) -> JSONResponse:
    """A route that gives the engine's latest sign of life and `Stats`, without waiting on it."""
    monitor: _Monitor | None = getattr(request.state, "asyncsdk_monitor", None)
    if monitor is None:
        raise ConfigError("The health route needs an app that runs `lifespan(client)`.")
    report = await monitor.report()
    return JSONResponse(report, 200 if report["healthy"] else 503, {"Cache-Control": "no-store"})


class _Monitor:
    """Keeps one question to the engine open at most, however many ask for the answer."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._latest: dict[str, Any] = {}
        self._asked = anyio.Event()
        self._answered = anyio.Event()

    async def watch(self) -> None:
        while True:
            with anyio.move_on_after(_PROBE_EVERY_SECONDS):
                await self._asked.wait()
            self._asked.set()
            await self.probe()
            self._answered.set()
            self._asked, self._answered = anyio.Event(), anyio.Event()

    async def probe(self) -> None:
        healthy = await self._client.healthy()
        if not healthy:  # Say so now: the figures may take as long again.
            self._latest = self._latest | {"healthy": False}
        self._latest = {"healthy": healthy, **asdict(await self._client.stats())}

    async def report(self) -> dict[str, Any]:
        if not self._asked.is_set():
            self._asked.set()
            with anyio.move_on_after(_PATIENCE_SECONDS):
                await self._answered.wait()
        return self._latest
