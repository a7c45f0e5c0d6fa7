"""Starts and closes a client with an app, and reports the client's health."""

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
_PROBE_WAIT_SECONDS = 0.01


def lifespan(client: Client) -> Callable[[Any], AbstractAsyncContextManager[dict[str, Any]]]:
    """Make a lifespan that starts `client` before the app serves, and closes it afterwards.

    If your app has a lifespan function of its own, write `async with lifespan(client)(app) as
    state` in it, and yield `state`.

    Args:
        client: The client to manage. Routes find it as `request.state.client`.

    Raises:
        AsyncSDKError: As for `Client.start`. It is raised as the app starts, not by this call.

    Example:
        app = FastAPI(lifespan=lifespan(client))
    """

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
    """A route that answers 200 or 503, with `healthy` and the fields of `Stats` as JSON.

    The lifespan probes the engine about once a second, and on each call of this route. The route
    reports the latest answer, so a busy engine does not delay it.

    Args:
        request: The HTTP request, which the framework passes.

    Raises:
        ConfigError: The app does not use `lifespan(client)`.

    Example:
        app.add_route("/health", health)
    """
    monitor: _Monitor | None = getattr(request.state, "asyncsdk_monitor", None)
    if monitor is None:
        raise ConfigError("The health route needs an app that runs `lifespan(client)`.")
    report = await monitor.report()
    return JSONResponse(report, 200 if report["healthy"] else 503, {"Cache-Control": "no-store"})


class _Monitor:
    """Probes the engine regularly and on demand, with at most one probe in flight."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._latest: dict[str, Any] = {}
        self._probe_started = anyio.Event()
        self._probe_finished = anyio.Event()

    async def watch(self) -> None:
        while True:
            with anyio.move_on_after(_PROBE_EVERY_SECONDS):
                await self._probe_started.wait()
            self._probe_started.set()
            await self.probe()
            self._probe_finished.set()
            self._probe_started, self._probe_finished = anyio.Event(), anyio.Event()

    async def probe(self) -> None:
        healthy = await self._client.healthy()
        if not healthy:  # Report it now, since `stats` may be just as slow to answer.
            self._latest = self._latest | {"healthy": False}
        self._latest = {"healthy": healthy, **asdict(await self._client.stats())}

    async def report(self) -> dict[str, Any]:
        """Return the latest probe. If none is running, start one and wait briefly for it."""
        if not self._probe_started.is_set():
            self._probe_started.set()
            with anyio.move_on_after(_PROBE_WAIT_SECONDS):
                await self._probe_finished.wait()
        return self._latest
