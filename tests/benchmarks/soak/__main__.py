"""A long run of mixed requests, good, bad and hostile, after which the engine is killed under load.

Each value is checked here, independently of the SDK's validation. The exit status is 1 for a wrong
value, an unexpected error, a late answer, a hang, a request left in flight, or memory that grows.
"""

import argparse
import asyncio
import itertools
import random
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from asyncsdk import (
    Client,
    EngineDeadError,
)
from tests.benchmarks.common import hardware, print_table
from tests.benchmarks.soak.greedy import GreedyTraffic
from tests.benchmarks.soak.hostile import HostileTraffic
from tests.benchmarks.soak.ordinary import OrdinaryTraffic
from tests.models import SMALL
from tests.own_engine.thinker import thinking_tokenizer
from tests.own_engine.watching import ENDLESS, engine_processes

HANG_SECONDS = 600
"""The ambiguous grammar takes 100 steps with slow masks, which is minutes under this load."""
LATE_SECONDS = 60
"""The bound on a greedy request, queueing included."""
MOST_GROWTH = 0.05


class Kind(NamedTuple):
    name: str
    send: Callable
    weight: float
    endings: type | tuple
    """The errors that it may end with. `NoneType` stands for success."""


def kinds_of(*sources):
    return [
        Kind(name, getattr(source, name), *details)
        for source in sources
        for name, details in source.KINDS.items()
    ]


async def attempt(kinds, number):
    """Return the kind of this request, its seconds, and what went wrong with it, if anything."""
    rng = random.Random(number)
    (kind,) = rng.choices(kinds, [kind.weight for kind in kinds])
    began = time.monotonic()
    call = asyncio.create_task(kind.send(rng))
    await asyncio.wait([call], timeout=HANG_SECONDS)
    seconds = time.monotonic() - began
    if not call.done():
        call.cancel()
        return kind.name, seconds, "hang"
    if not isinstance(error := call.exception(), kind.endings):
        return kind.name, seconds, f"got {error!r:.300}"
    late = kind.name == "greedy" and seconds > LATE_SECONDS
    return kind.name, seconds, f"took {seconds:.0f} s" if late else None


def footprint():
    """Resident megabytes of the host and of the engine, and the descriptors and threads of both."""
    host, engine = psutil.Process(), engine_processes()
    return (
        host.memory_info().rss >> 20,
        sum(process.memory_info().rss for process in engine) >> 20,
        sum(process.num_fds() for process in (host, *engine)),
        sum(process.num_threads() for process in (host, *engine)),
    )


async def soak(kinds, requests, concurrency):
    numbers = iter(range(requests))
    finished = itertools.count(1)
    times, faults, samples, readings = defaultdict(list), [], {}, []

    async def work():
        for number in numbers:
            kind, seconds, fault = await attempt(kinds, number)
            times[kind].append(seconds)
            if fault:
                faults.append(f"request {number} ({kind}): {fault}")
                print(faults[-1], file=sys.stderr)
            if (done := next(finished)) % max(1, min(1000, requests // 5)) == 0:
                readings.append(footprint())
                columns = list(zip(*readings, strict=True))
                means = [round(statistics.mean(column)) for column in columns]
                samples[done] = (*means, max(columns[1]))
                readings.clear()
                print(done, *samples[done], len(faults), file=sys.stderr)

    async def watch():
        """Sample every second: the engine trims its heap periodically, so one reading misleads."""
        while True:
            readings.append(footprint())
            await asyncio.sleep(1)

    watching = asyncio.create_task(watch())
    await asyncio.gather(*(work() for _ in range(concurrency)))
    watching.cancel()
    return times, faults, samples


async def seconds_to_notice_a_kill(client, calls):
    """From SIGKILL until the last waiting call has its error."""

    async def wait():
        with suppress(EngineDeadError):
            await client.generate("Go on.", **ENDLESS)
            raise AssertionError("The request finished before the kill.")
        return time.monotonic()

    waiting = asyncio.gather(*(wait() for _ in range(calls)))
    await asyncio.sleep(3)
    killed = time.monotonic()
    engine_processes()[0].kill()
    return max(await asyncio.wait_for(waiting, HANG_SECONDS)) - killed


def new_client(folder):
    return Client(
        SMALL,
        tokenizer=thinking_tokenizer(folder),
        reasoning_parser="deepseek_r1",
        dtype="float32",  # In 16 bits, rounding would be large enough to hide a fault.
        max_model_len=512,
        enable_lora=True,
        max_loras=2,
        defaults={"thinking": False},
    )


async def main(requests, concurrency):
    print(f"{hardware()}\n")
    with tempfile.TemporaryDirectory() as folder:
        async with new_client(Path(folder)) as client:
            greedy = GreedyTraffic(client, Path(folder))
            await greedy.record_answers_alone()
            kinds = kinds_of(greedy, OrdinaryTraffic(client, Path(folder)), HostileTraffic(client))
            began = time.monotonic()
            times, faults, samples = await soak(kinds, requests, concurrency)
            minutes = (time.monotonic() - began) / 60
            in_flight = (await client.stats()).in_flight
            death = await seconds_to_notice_a_kill(client, 200)

    rows = [
        (kind, len(seconds), f"{statistics.median(seconds):.1f}", f"{max(seconds):.1f}")
        for kind, seconds in times.items()
    ]
    print_table(["Kind", "Requests", "Median, s", "Slowest, s"], sorted(rows))
    header = ["Requests", "Host, MB", "Engine, MB", "Descriptors", "Threads", "Engine peak, MB"]
    print_table(header, [(done, *sample) for done, sample in samples.items()])
    later = [sample for done, sample in samples.items() if done >= requests / 2]
    host, engine = (max(sizes) / min(sizes) - 1 for sizes in list(zip(*later, strict=True))[:2])
    print(*faults[:50], sep="\n")
    print(f"{requests} requests in {minutes:.1f} min: {len(faults)} faults, {in_flight} in flight.")
    print(f"{greedy.near_ties} greedy answers differed from the answer alone, at a near tie.")
    print(f"Range of memory over the second half: host {host:.1%}, engine {engine:.1%}.")
    print(f"200 calls had their EngineDeadError {death:.2f} s after the kill.")
    return bool(faults or in_flight or max(host, engine) > MOST_GROWTH)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=5000)
    parser.add_argument("--concurrency", type=int, default=64)
    sys.exit(asyncio.run(main(**vars(parser.parse_args()))))
