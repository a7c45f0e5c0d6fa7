"""A loopback HTTP server that plays a script of replies."""

import asyncio
import json
from collections import deque
from contextlib import suppress
from http import HTTPStatus

from asyncsdk.protocol.server import VERSION

OURS = {"priority": True, "thinking": False, "speculates": False, "default_temperature": 0}
OURS["version"] = VERSION
USAGE = {"choices": [], "usage": {"prompt_tokens": 3, "completion_tokens": 1}}
HANG_UP, STALL = object(), object()


def token(text, finish_reason=None, **more):
    choice = {"delta": {"content": text}, "token_ids": [1], "finish_reason": finish_reason}
    return {"choices": [choice | more]}


def says(text, **more):
    return [token(text, "stop", **more), USAGE, "[DONE]"]


def error(status, message="No."):
    return {"error": {"message": message, "code": status}}


def refusal(status, message="No.", **headers):
    return status, error(status, message), headers


class FakeServer:
    """A reply is a list of events, `(status, body, headers)`, or `HANG_UP`."""

    def __init__(self):
        self.replies = deque()
        self.lookups = {"/v1/models": (200, {"data": [{"id": "base"}]}, {})}
        self.paths, self.bodies, self.heads = [], [], []
        self.connections = 0
        self.left = asyncio.Event()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._talk, "127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}/v1"
        return self

    async def __aexit__(self, *_):
        self._server.close()

    async def _talk(self, reader, writer):
        self.connections += 1
        try:
            with suppress(asyncio.IncompleteReadError, ConnectionError):
                while await self._reply(await self._read(reader), reader, writer):
                    pass
        finally:
            writer.close()

    async def _read(self, reader):
        self.heads.append(head := (await reader.readuntil(b"\r\n\r\n")).decode())
        method, path, _ = head.split(maxsplit=2)
        if method == "GET":
            return self.lookups.get(path, refusal(404))
        size = int(head.lower().partition("content-length:")[2].split()[0])
        body = json.loads(await reader.readexactly(size))
        if path == "/tokenize" and "/v1/asyncsdk" in self.lookups:  # For the salt's shared start.
            return 200, {"tokens": [1, 2]}, {}
        self.paths.append(path)
        self.bodies.append(body)
        return self.replies.popleft()

    async def _reply(self, reply, reader, writer):
        """Return whether the connection stays open."""
        if reply is HANG_UP:
            return False
        status, body, headers = reply if isinstance(reply, tuple) else (200, None, {})
        kind = "text/event-stream" if body is None else "application/json"
        lines = [f"HTTP/1.1 {status} {HTTPStatus(status).phrase}", f"Content-Type: {kind}"]
        lines += [f"{name.replace('_', '-')}: {value}" for name, value in headers.items()]
        writer.write("\r\n".join([*lines, "Transfer-Encoding: chunked", "", ""]).encode())
        for part in [*reply, ""] if body is None else [json.dumps(body), ""]:
            if part is STALL:
                await reader.read()
                self.left.set()
            if part in (HANG_UP, STALL):
                return False
            if body is None and part:
                part = f": ping\n\ndata: {part if isinstance(part, str) else json.dumps(part)}\n\n"
            writer.write(f"{len(part):x}\r\n{part}\r\n".encode())
        return True
