"""What an engine's processes and threads look like from outside."""

import asyncio
import threading

import psutil

ENDLESS = {"max_tokens": 400, "extra": {"ignore_eos": True}}


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def engine_processes(host=None):
    """Live children, but for the helper that `multiprocessing` keeps for the whole program."""
    found = []
    for child in (host or psutil.Process()).children(recursive=True):
        try:
            if not is_gone(child) and "resource_tracker" not in " ".join(child.cmdline()):
                found.append(child)
        except psutil.NoSuchProcess:
            pass
    return found


def core_is_spawned(host=None):
    try:
        return any("spawn_main" in " ".join(it.cmdline()) for it in engine_processes(host))
    except psutil.NoSuchProcess:
        return False


def engine_threads():
    return [thread for thread in threading.enumerate() if thread.name == "asyncsdk-engine"]


async def until(condition):
    async with asyncio.timeout(300):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.02)
