"""What an engine's processes and threads look like from outside."""

import asyncio
import threading
from contextlib import suppress
from pathlib import Path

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
        return any("spawn_main" in " ".join(child.cmdline()) for child in engine_processes(host))
    except psutil.NoSuchProcess:
        return False


def semaphores_of(process):
    """The files of the named semaphores that a process has open. It maps them under other names."""
    try:
        lines = Path(f"/proc/{process.pid}/maps").read_text().splitlines()
    except (FileNotFoundError, ProcessLookupError):  # A start also runs short-lived programs.
        return []
    inodes = {int(line.split()[4]) for line in lines if "/dev/shm/sem." in line}
    files = []
    for file in Path("/dev/shm").glob("sem.mp-*"):
        with suppress(FileNotFoundError):
            if file.stat().st_ino in inodes:
                files.append(file)
    return files


def engine_threads():
    return [thread for thread in threading.enumerate() if thread.name == "asyncsdk-engine"]


async def until(condition):
    async with asyncio.timeout(300):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.02)
