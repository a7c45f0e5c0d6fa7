"""A killed child that holds a semaphore, as vLLM's core does. No engine starts here."""

import subprocess
import sys

import pytest

PARENT = """
import asyncio, multiprocessing, os, sys
from contextlib import nullcontext
from asyncsdk.engines.processes import children

CHILD = '''
import multiprocessing, time
lock = multiprocessing.Lock()
pipe.send("/dev/shm/sem." + lock._semlock.name[1:])
time.sleep(600)
'''

async def main():
    output = children.OutputPipe()
    if sys.argv[1] == "server":
        children.use_child_main()
    ours, theirs = multiprocessing.Pipe()
    spawning = multiprocessing.get_context("spawn")
    child = spawning.Process(target=exec, args=(CHILD, {"pipe": theirs}))
    with output.attaching_children() if sys.argv[1] == "host" else nullcontext():
        child.start()
        file = ours.recv()
    print(os.path.exists(file))
    child.kill()
    output.close()
    async with asyncio.timeout(60):
        while os.path.exists(file):
            await asyncio.sleep(0.02)

asyncio.run(main())
"""


@pytest.mark.parametrize("parent", ["host", "server"])
def test_the_semaphore_is_released_while_the_parent_lives_and_nothing_is_printed(parent):
    run = subprocess.run([sys.executable, "-c", PARENT, parent], capture_output=True, text=True)
    assert (run.returncode, run.stdout, run.stderr) == (0, "True\n", "")
