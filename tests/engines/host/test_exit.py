"""A program that ends while its client is open."""

import subprocess
import sys

import pytest

SCRIPT = """
import multiprocessing, sys, threading, time
from concurrent.futures import ThreadPoolExecutor
from asyncsdk import BlockingClient
from asyncsdk.testing import ScriptedEngine

class Engine(ScriptedEngine):
    async def start(self):
        self.core = multiprocessing.get_context("spawn").Process(target=time.sleep, args=(30,))
        self.core.start()

    async def aclose(self):
        print("closed" if self.core.is_alive() else "too late", flush=True)
        self.core.kill()

def work():
    global client, idle_pool
    (idle_pool := ThreadPoolExecutor()).submit(int)
    client = BlockingClient(Engine("answer")).start()
    threading.Timer(0.2, lambda: print(client.generate("Go").text)).start()

if __name__ == "__main__" and sys.argv[1] == "main":
    work()
elif __name__ == "__main__":
    multiprocessing.get_context(sys.argv[1]).Process(target=work).start()
"""


@pytest.mark.parametrize("process", ["main", "fork", "forkserver", "spawn"])
def test_the_client_closes_after_the_last_thread_while_its_core_lives(tmp_path, process):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    done = subprocess.run([sys.executable, script, process], capture_output=True, timeout=120)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"answer\nclosed\n", b"")
