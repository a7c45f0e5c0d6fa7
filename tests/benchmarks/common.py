"""Runs each contender in a process of its own, and suspends all but the one being timed."""

import asyncio
import multiprocessing
import os
import platform
import statistics
import sys
import time
import uuid
from contextlib import suppress
from typing import ClassVar

import psutil


class Contender:
    """Hosts an object with `async start()` in a child process, and calls its async methods.

    Between calls the process and its children are suspended, so that they take no CPU from others.
    """

    def __init__(self, subject):
        self._pipe, far_end = multiprocessing.Pipe()
        self._process = multiprocessing.get_context("spawn").Process(
            target=_serve, args=(subject, far_end)
        )
        self._process.start()
        far_end.close()

    def __enter__(self):
        self.started = self.call("start")
        return self

    def __exit__(self, *_):
        self._each(psutil.Process.kill)
        self._process.join()

    def call(self, method, *arguments):
        self._each(psutil.Process.resume)
        self._pipe.send((method, arguments))
        answer = self._pipe.recv()
        self._each(psutil.Process.suspend)
        return answer

    def peak_memory(self):
        """The sum of each process's highest resident size, in bytes."""
        total = 0
        for process in self._family():
            with suppress(OSError), open(f"/proc/{process.pid}/status") as status:
                peaks = (line for line in status if line.startswith("VmHWM"))
                total += sum(int(line.split()[1]) * 1024 for line in peaks)
        return total

    def _family(self):
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(self._process.pid)
            return [parent, *parent.children(recursive=True)]
        return []

    def _each(self, action):
        for process in self._family():
            with suppress(psutil.NoSuchProcess):
                action(process)


def _serve(subject, pipe):
    os.dup2(2, 1)  # Keep stdout for the benchmark's report.
    with asyncio.Runner() as runner:
        while True:
            method, arguments = pipe.recv()
            pipe.send(runner.run(getattr(subject, method)(*arguments)))


class PlainVllm:
    """vLLM with its own defaults, except for the SDK's CPU cache size and eager mode."""

    ENVIRONMENT: ClassVar = {
        "VLLM_LOGGING_LEVEL": "CRITICAL",
        "VLLM_NO_USAGE_STATS": "1",
        "VLLM_PLUGINS": "register",  # Only the bare platform, if it is installed.
        "VLLM_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
    }

    def __init__(self, model, **arguments):
        self.model, self.arguments = model, arguments

    async def start(self):
        os.environ.update(self.ENVIRONMENT)
        from vllm import AsyncEngineArgs, AsyncLLMEngine
        from vllm.platforms import current_platform

        arguments = {"disable_log_stats": True, **self.arguments}
        if current_platform.is_cpu():
            arguments = {"enforce_eager": True, "kv_cache_memory_bytes": 2**30} | arguments
        self.engine = AsyncLLMEngine.from_engine_args(AsyncEngineArgs(self.model, **arguments))

    async def outputs(self, prompt, structured=None, earlier_turns=(), tools=None, **sampling):
        from vllm.renderers import ChatParams
        from vllm.sampling_params import RequestOutputKind, SamplingParams, StructuredOutputsParams

        _, (rendered,) = await self.engine.renderer.render_chat_async(
            [[*earlier_turns, {"role": "user", "content": prompt}]],
            ChatParams(chat_template_kwargs={"add_generation_prompt": True, "tools": tools}),
        )
        params = SamplingParams(
            structured_outputs=structured and StructuredOutputsParams(**structured),
            output_kind=RequestOutputKind.DELTA,
            **sampling,
        )
        async for output in self.engine.generate(rendered, params, uuid.uuid4().hex):
            yield output.outputs[0]


async def longest_stall(awaitable):
    """Await something, and return its value and the longest time that the loop did not run."""
    longest, last = 0.0, time.perf_counter()

    async def tick():
        nonlocal longest, last
        while True:
            await asyncio.sleep(0.002)
            longest, last = max(longest, time.perf_counter() - last - 0.002), time.perf_counter()

    ticker = asyncio.create_task(tick())
    value = await awaitable
    await asyncio.sleep(0.005)
    ticker.cancel()
    return value, longest


def spread(values, digits=2):
    """The median, with the range around it."""
    low, middle, high = min(values), statistics.median(values), max(values)
    around = f" ({low:.{digits}f}-{high:.{digits}f})" if len(values) > 1 else ""
    return f"{middle:.{digits}f}{around}"


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)


def hardware():
    name = platform.processor()
    with suppress(OSError), open("/proc/cpuinfo") as info:
        name = next((line.split(":")[1].strip() for line in info if "model name" in line), name)
    python = ".".join(map(str, sys.version_info[:2]))
    return f"{name}, {os.cpu_count()} cores, Python {python}"
