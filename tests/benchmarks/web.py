"""200 SSE clients on a small app, half of which leave midway, while its health is polled.

uv run python -m tests.benchmarks.web
"""

import asyncio
import json
import multiprocessing
import socket
import statistics
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import httpx
from fastapi import FastAPI

from asyncsdk import Client, Regex
from asyncsdk.integrations.web import SSEResponse, health, lifespan
from tests.benchmarks.common import hardware, print_table
from tests.models import SMALL

CLIENTS = 200
WORDS = 24
POLL_SECONDS = 0.02
# The pattern keeps the model from finishing before a visitor has had the time to leave.
PATTERN = Regex(f"( [A-Za-z]{{1,8}}){{{WORDS}}}")


def new_app():
    client = Client(SMALL)
    app = FastAPI(lifespan=lifespan(client))
    app.add_route("/health", health)

    @app.post("/generate")
    async def generate(body: dict):
        return SSEResponse(client.stream(body["prompt"], schema=PATTERN))

    return app


def poll_health(url, seconds=None):
    """Poll for some seconds, or else until a load has come and gone."""
    delays, reports = [], []
    began = time.monotonic()
    with httpx.Client(base_url=url, trust_env=False, timeout=60) as http:
        while True:
            asked = time.perf_counter()
            reports.append(http.get("/health").raise_for_status().json())
            delays.append(1000 * (time.perf_counter() - asked))
            if time.monotonic() - began > (seconds or 200):
                return delays, reports
            if not reports[-1]["in_flight"] and any(report["in_flight"] for report in reports):
                return delays, reports
            time.sleep(POLL_SECONDS)


async def visit(port, number):
    """A bare socket, so that the load itself uses little CPU."""
    body = json.dumps({"prompt": f"Tell long story {number}."})
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(
        "POST /generate HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        f"Content-Length: {len(body)}\r\n\r\n{body}".encode()
    )
    try:
        assert b" 200 " in await reader.readline()
        deltas = 0
        async for line in reader:
            deltas += line.startswith(b"event: delta")
            if number % 2 and deltas == WORDS // 3:
                return "left"
            assert not line.startswith(b"event: error")
            if line.startswith(b"event: result"):
                return "stayed"
    finally:
        writer.close()


async def load(port):
    return await asyncio.gather(*(visit(port, number) for number in range(CLIENTS)))


def wait_for_start(server, url):
    while server.poll() is None:
        try:
            return httpx.get(f"{url}/health", trust_env=False)
        except httpx.TransportError:
            time.sleep(0.5)
    raise SystemExit("The app did not start.")


def row(name, delays):
    cuts = statistics.quantiles(delays, n=100, method="inclusive")
    return [name, len(delays), *(f"{delay:.1f}" for delay in (cuts[49], cuts[98], max(delays)))]


def main():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    command = [sys.executable, "-m", "uvicorn", "--factory", "tests.benchmarks.web:new_app"]
    command += ["--host", "127.0.0.1", "--port", str(port), "--log-level", "warning"]
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    with subprocess.Popen(command) as server, pool:
        try:
            wait_for_start(server, url)
            idle, _ = pool.submit(poll_health, url, 3).result()
            polling = pool.submit(poll_health, url)
            began = time.monotonic()
            endings = asyncio.run(load(port))
            seconds = time.monotonic() - began
            busy, reports = polling.result()
        finally:
            server.terminate()

    print(hardware())
    print_table(
        ["`/health`", "Calls", "p50 ms", "p99 ms", "Most ms"],
        [row("Idle", idle), row(f"{CLIENTS} streams", busy)],
    )
    peak = {name: max(report[name] for report in reports) for name in ("in_flight", "queued")}
    print(f"{endings.count('left')} left and {endings.count('stayed')} stayed, in {seconds:.0f} s.")
    print(f"At the peak: {peak}. At the end: {reports[-1]}.")
    assert reports[-1]["in_flight"] == 0


if __name__ == "__main__":
    main()
