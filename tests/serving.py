"""The example app, and a real uvicorn to run any app on."""

import json
import runpy
import socket
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import uvicorn

EXAMPLE = Path(__file__).parents[1] / "docs/examples/web/app.py"


def example_app(client):
    return runpy.run_path(str(EXAMPLE))["create_app"](client)


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "The condition never held."
        time.sleep(0.01)


@contextmanager
def served(app):
    """Yield the address of the app, on a free port of the loopback interface."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", loop="asyncio"))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            wait_until(lambda: server.started)
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


def events(lines):
    """Yield the name and data of each server-sent event."""
    for line in lines:
        if line.startswith("event:"):
            name = line.removeprefix("event:").strip()
        elif line.startswith("data:"):
            yield name, json.loads(line.removeprefix("data:"))
