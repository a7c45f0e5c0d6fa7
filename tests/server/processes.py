"""Real servers, each a process on a loopback port."""

import asyncio
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress

import httpx2
import psutil

from asyncsdk import Client, EngineArgs
from asyncsdk.engines.processes import environment
from tests.models import SMALL

KEY = "key-of-the-test-server"
AUTHORISED = {"Authorization": f"Bearer {KEY}"}
START_SECONDS = 400


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


async def eventually(condition, seconds=60):
    """Wait until the coroutine function `condition` gives something true."""
    async with asyncio.timeout(seconds):
        while not await condition():  # noqa: ASYNC110
            await asyncio.sleep(0.05)


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Server:
    """`asyncsdk serve`, or with `stock`, vLLM's own with no more than it needs to fit a CPU."""

    def __init__(self, *flags, stock=False, port=None, model=SMALL):
        self.port = port or free_port()
        self.root = f"http://127.0.0.1:{self.port}"
        self.url = f"{self.root}/v1"
        self._environment = os.environ | {"VLLM_API_KEY": KEY}
        command = ["asyncsdk", "serve", model]
        if stock:
            command = ["vllm.entrypoints.launchers.api_server.entry", "--model", model]
            command += ["--host=127.0.0.1", "--enforce-eager", f"--kv-cache-memory-bytes={2**28}"]
            args = EngineArgs(model)
            self._environment |= environment.variables(args) | environment.cpu_variables(args)
        self._command = [sys.executable, "-m", *command, f"--port={self.port}", *flags]

    def __enter__(self):
        self._log = tempfile.TemporaryFile("a+")
        self._popen = subprocess.Popen(
            self._command, env=self._environment, stdout=self._log, stderr=subprocess.STDOUT
        )
        self.process = psutil.Process(self._popen.pid)
        self.family = [self.process]
        try:
            self._wait_until_ready()
        except BaseException:
            self.__exit__()
            raise
        self.family += self.process.children(recursive=True)
        return self

    def __exit__(self, *_):
        with suppress(psutil.NoSuchProcess):
            self.family += self.process.children(recursive=True)
        for process in self.family:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self._popen.wait()
        self._log.close()

    def log(self):
        self._log.seek(0)
        return self._log.read()

    @contextmanager
    def client(self):
        client = asyncio.run(Client.remote(self.url, api_key=KEY).start())
        try:
            yield client
        finally:
            asyncio.run(client.aclose())

    def _wait_until_ready(self):
        deadline = time.monotonic() + START_SECONDS
        with httpx2.Client() as http:
            while self._popen.poll() is None and time.monotonic() < deadline:
                with suppress(httpx2.TransportError):
                    if http.get(f"{self.root}/health").is_success:
                        return
                time.sleep(0.2)
        raise RuntimeError(f"The server did not start:\n{self.log()[-6000:]}")
