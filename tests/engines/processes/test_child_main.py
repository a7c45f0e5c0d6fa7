import subprocess
import sys

import psutil

from tests.own_engine.watching import is_gone, until

SERVER = """
import multiprocessing
from asyncsdk.engines.processes.children import use_child_main

use_child_main()
child = multiprocessing.get_context("spawn").Process(
    target=exec, args=("import os, time; print(os.getpid(), flush=True); time.sleep(600)",)
)
child.start()
child.join()
"""


async def test_child_of_a_killed_server_exits_and_spares_its_process_group():
    server = psutil.Popen(
        [sys.executable, "-c", SERVER], stdout=subprocess.PIPE, text=True, process_group=0
    )
    bystander = psutil.Popen(["sleep", "600"], process_group=server.pid)
    with server, bystander:
        try:
            child = psutil.Process(int(server.stdout.readline()))
            server.kill()
            await until(lambda: is_gone(child))
            assert not is_gone(bystander)
        finally:
            server.kill()
            bystander.kill()
