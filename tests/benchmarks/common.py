"""Runs each contender in a process of its own, and suspends all but the one being timed."""

import asyncio
import multiprocessing
import os
import platform
import statistics
import sys
import time
from contextlib import suppress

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
