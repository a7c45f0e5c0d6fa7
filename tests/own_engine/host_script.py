"""A user's script, with no `__main__` guard. It reports on its host process to a file."""

import asyncio
import json
import logging
import multiprocessing.spawn
import os
import sys
import threading
import time

from asyncsdk import Client

with open(sys.argv[2], "a") as runs:
    runs.write("ran\n")


def logging_state():
    root = logging.getLogger()
    levels = [logging.getLogger(name).level for name in ("", "httpx", "vllm")]
    return repr((root.handlers, levels, logging.getLogRecordFactory()))


async def start_while_the_host_works():
    starting = asyncio.create_task(client.start())
    blocked_in_import = True
    while not starting.done():
        await asyncio.sleep(0.05)
        if "VLLM_HOST_IP" in os.environ:
            os.environ["SET_BY_THE_HOST"] = "meanwhile"
            blocked_in_import &= "vllm.v1.engine.async_llm" in sys.modules
    await starting
    return blocked_in_import


before = {"environment": dict(os.environ), "logging": logging_state()}
client = Client(sys.argv[1], max_model_len=512)
blocked = asyncio.run(start_while_the_host_works())
answer = asyncio.run(client.generate("Is the sky blue?", schema=bool))
report = {
    "blocked": blocked,
    "answer": answer.value,
    "changed": sorted({name for name, _ in os.environ.items() ^ before["environment"].items()}),
    "same_logging": logging_state() == before["logging"],
    "own_children_main": multiprocessing.spawn.get_preparation_data("x").get("init_main_from_path"),
}
with open(sys.argv[3] + ".part", "w") as file:
    json.dump(report, file)
os.rename(sys.argv[3] + ".part", sys.argv[3])

endless = client.generate("Go on.", max_tokens=400, extra={"ignore_eos": True})
threading.Thread(target=asyncio.run, args=(endless,), daemon=True).start()
time.sleep(600)
