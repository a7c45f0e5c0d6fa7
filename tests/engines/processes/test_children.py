"""A script with no `__main__` guard spawns stand-ins for vLLM's core and worker."""

import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import pytest

from tests.engines.processes.watching import is_gone, wait_until

STAND_INS = """
import multiprocessing, os, signal, time

def spawn(function):
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.get_context("spawn").Process(target=function, args=(theirs,)).start()
    theirs.close()
    return ours.recv()

def core(pipe):
    signal.signal(signal.SIGTERM, lambda *_: [x.kill() for x in multiprocessing.active_children()])
    lock = multiprocessing.get_context("spawn").Lock()
    semaphore = "/dev/shm/sem." + lock._semlock.name[1:]
    pipe.send({"core": os.getpid(), "worker": spawn(worker), "semaphore": semaphore})
    time.sleep(600)

def worker(pipe):
    pipe.send(os.getpid())
    time.sleep(600)
"""

SCRIPT = """
import asyncio, json, multiprocessing, os, sys, time
from contextlib import nullcontext
from asyncsdk.engines.processes import parent
import stand_ins

async def main():
    output = parent.OutputPipe()
    if sys.argv[1] == "server":
        parent.use_child_main()
    with output.attaching_children() if sys.argv[1] == "host" else nullcontext():
        found = stand_ins.spawn(stand_ins.core)
    if "fork" in sys.argv and os.fork() == 0:
        time.sleep(600)
    print(json.dumps(found), flush=True)
    sys.stdin.readline()
    output.close()
    sys.stdin.readline()

asyncio.run(main())
"""


@pytest.fixture
def start(tmp_path):
    """Run the script. It closes the children's output at its first line of input."""
    (tmp_path / "stand_ins.py").write_text(STAND_INS)
    (tmp_path / "script.py").write_text(SCRIPT)

    def kill_group(group):
        with suppress(ProcessLookupError):
            os.killpg(group, signal.SIGKILL)

    def start(*arguments):
        command = [sys.executable, "-W", "error", tmp_path / "script.py", *arguments]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        script = stack.enter_context(subprocess.Popen(command, **pipes, process_group=0))
        stack.callback(kill_group, script.pid)
        line = script.stdout.readline()
        assert line, script.stderr.read().decode()
        run = SimpleNamespace(script=script, **json.loads(line))
        assert os.path.exists(run.semaphore)
        return run

    with ExitStack() as stack:
        yield start


def wait_until_nothing_is_left(run):
    wait_until(lambda: is_gone(run.core) and is_gone(run.worker))
    wait_until(lambda: not os.path.exists(run.semaphore))


@pytest.mark.parametrize("arguments", ["host", "host fork", "server"])
def test_nothing_outlives_a_killed_parent_and_its_process_group_is_spared(start, arguments):
    run = start(*arguments.split())
    with subprocess.Popen(["sleep", "600"], process_group=run.script.pid) as bystander:
        try:
            run.script.kill()
            wait_until_nothing_is_left(run)
            assert bystander.poll() is None
        finally:
            bystander.kill()


def test_nothing_outlives_the_hosts_whole_process_group(start):
    run = start("host")
    assert os.getpgid(run.core) == os.getpgid(run.worker) != run.script.pid
    os.killpg(run.script.pid, signal.SIGKILL)
    wait_until_nothing_is_left(run)


def test_closing_the_output_ends_the_children(start):
    run = start("host")
    os.write(run.script.stdin.fileno(), b"\n")
    wait_until_nothing_is_left(run)
    assert run.script.poll() is None


@pytest.mark.parametrize(
    ("parent", "number"),
    [("host", signal.SIGKILL), ("host", signal.SIGTERM), ("server", signal.SIGKILL)],
)
def test_an_ended_core_is_cleared_up_in_silence_while_its_parent_lives(start, parent, number):
    run = start(parent)
    os.kill(run.core, number)
    wait_until_nothing_is_left(run)
    assert run.script.poll() is None
    assert run.script.communicate(timeout=60) == (b"", b"")
    assert run.script.returncode == 0


def test_the_hosts_own_children_still_run_its_script(tmp_path):
    (script := tmp_path / "script.py").write_text("""
import asyncio, multiprocessing
from asyncsdk.engines.processes.parent import OutputPipe

def greet():
    print("hello", flush=True)

def spawn():
    child = multiprocessing.get_context("spawn").Process(target=greet)
    child.start()
    child.join()

async def main():
    with OutputPipe().attaching_children():
        await asyncio.to_thread(spawn)
    spawn()

if __name__ == "__main__":
    asyncio.run(main())
""")
    assert subprocess.check_output([sys.executable, script], timeout=120) == b"hello\n" * 2
