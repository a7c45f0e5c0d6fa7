"""One real script is watched from outside: as it starts, as it serves, and when it is killed."""

import fcntl
import ipaddress
import json
import os
import pty
import struct
import subprocess
import sys
import termios
import threading
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from tests.models import SMALL
from tests.own_engine.watching import is_gone

pytestmark = pytest.mark.slow

SCRIPT = Path(__file__).with_name("host_script.py")


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guest")
    runs, report, stdout = folder / "runs", folder / "report", folder / "stdout"
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 120, 0, 0))
    shown = bytearray()

    def watch_screen():
        with suppress(OSError):
            while data := os.read(screen, 4096):
                shown.extend(data)

    threading.Thread(target=watch_screen, daemon=True).start()
    with stdout.open("w") as file:
        host = psutil.Popen(
            [sys.executable, SCRIPT, SMALL, runs, report],
            stdout=file,
            stderr=terminal,
            env=os.environ | {"XDG_CONFIG_HOME": str(folder), "PYTHONUNBUFFERED": "1"},
        )
    os.close(terminal)
    try:
        deadline = time.monotonic() + 600
        while not report.exists():
            assert host.poll() is None, shown.decode()
            assert time.monotonic() < deadline
            time.sleep(0.1)
        children = host.children(recursive=True)
        sockets = [it for process in (host, *children) for it in process.net_connections()]
        groups = {os.getpgid(child.pid) for child in children if "EngineCore" in child.name()}
    finally:
        host.kill()
        host.wait()
    deadline = time.monotonic() + 20
    while not all(map(is_gone, children)) and time.monotonic() < deadline:
        time.sleep(0.1)
    os.close(screen)
    return SimpleNamespace(
        **json.loads(report.read_text()),
        folder=folder,
        runs=runs.read_text(),
        stdout=stdout.read_text(),
        terminal=shown.decode(errors="replace"),
        children=children,
        groups=groups,
        listening=[it.laddr.ip for it in sockets if it.status == psutil.CONN_LISTEN],
    )


def test_script_needs_no_main_guard(seen):
    assert seen.runs == "ran\n"
    assert seen.own_children_main == str(SCRIPT)


def test_loop_runs_during_the_import(seen):
    assert not seen.blocked


def test_second_asyncio_run_is_served(seen):
    assert isinstance(seen.answer, bool)


def test_our_variables_are_put_back_and_the_hosts_are_kept(seen):
    assert seen.changed == ["SET_BY_THE_HOST"]


def test_logging_and_stdout_are_left_alone(seen):
    assert seen.same_logging
    assert seen.stdout == ""


def test_terminal_shows_progress_and_nothing_else(seen):
    lines = {line.split(" [")[0].strip() for line in seen.terminal.splitlines()}
    assert {"Importing vLLM", f"Loading {SMALL}"} <= lines
    assert [it for it in lines if it and not it.startswith(("Imp", "Load", "Down", "Warm"))] == []


def test_usage_is_not_reported(seen):
    assert not list(seen.folder.rglob("usage_stats.json"))


def test_only_loopback_is_listened_on(seen):
    assert all(ipaddress.ip_address(address).is_loopback for address in seen.listening)


def test_ctrl_c_in_the_terminal_does_not_reach_the_core(seen):
    assert seen.groups
    assert os.getpgid(0) not in seen.groups


def test_children_die_with_a_host_that_is_killed_during_generation(seen):
    assert seen.children
    assert all(map(is_gone, seen.children))


def test_import_loads_no_engine():
    heavy = "{'vllm', 'torch', 'numpy', 'jsonschema', 'lark'}"
    code = f"import sys, asyncsdk; print({heavy} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
