import os
import signal
import subprocess
import sys
import time
from contextlib import aclosing
from functools import partial

import pytest

from asyncsdk import ConfigError, EngineError
from asyncsdk.support.separate_process import replies_of
from tests.engines.processes.watching import is_gone, wait_until

CALLER = f"""
import asyncio
from {__name__} import replies_of, work_for_ever

async def main():
    async for pids in replies_of(work_for_ever, "The work"):
        print(*pids, flush=True)

asyncio.run(main())
"""


def work_for_ever(reply):
    print("This is no reply.")
    reply([os.getpid(), subprocess.Popen(["sleep", "600"]).pid])
    time.sleep(600)


def fail(error, reply):
    if error is None:
        os.kill(os.getpid(), signal.SIGKILL)
    raise error


async def test_leaving_ends_the_process_and_its_children():
    async with aclosing(replies_of(work_for_ever, "The work")) as replies:
        pids = await anext(replies)
    wait_until(lambda: all(map(is_gone, pids)))


def test_they_end_with_a_killed_caller():
    with subprocess.Popen([sys.executable, "-c", CALLER], stdout=subprocess.PIPE) as caller:
        own, child = map(int, caller.stdout.readline().split())
        caller.kill()
    wait_until(lambda: is_gone(own) and is_gone(child))


@pytest.mark.parametrize(
    ("error", "kind", "message"),
    [
        (ConfigError("Bad."), ConfigError, "^Bad.$"),
        (ValueError("Odd."), EngineError, "^The work failed: ValueError: Odd."),
        (None, EngineError, "killed, most likely for lack of memory"),
    ],
)
async def test_a_failure_is_raised_in_the_caller(error, kind, message):
    with pytest.raises(kind, match=message):
        await anext(replies_of(partial(fail, error), "The work"))
