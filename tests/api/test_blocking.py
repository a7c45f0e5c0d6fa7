"""The blocking facade, on the scripted engine."""

import inspect
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import pytest
from pydantic import AfterValidator

from asyncsdk import BlockingClient, Client, ClosedError, ConfigError, TruncatedOutputError
from asyncsdk.testing import ScriptedEngine
from tests.serving import wait_until


def echo():
    return ScriptedEngine(respond=lambda request: request.prompt.text)


def test_it_has_every_method_of_the_client_with_its_signature_and_docs():
    for name in (name for name in dir(Client) if not name.startswith("_")):
        derived = getattr(BlockingClient, "close" if name == "aclose" else name)
        if not isinstance(derived, property):
            assert inspect.signature(derived) == inspect.signature(getattr(Client, name))
        assert derived.__doc__ == getattr(Client, name).__doc__


def test_the_model_and_the_defaults_can_be_read_and_not_changed():
    client = BlockingClient(echo(), defaults={"seed": 1})
    client.defaults["seed"] = 2
    assert (client.model, client.defaults) == ("scripted", {"seed": 1})


def test_calls_and_views():
    with BlockingClient(echo(), defaults={"show_schema": False}) as client:
        assert client.generate("[1, 2]", schema=list[int]).value == [1, 2]
        assert [it.text for it in client.sample("Hi", n=2)] == ["Hi", "Hi"]
        assert [delta.text for delta in client.stream("aaaabb")] == ["aaaa", "bb"]
        assert list(client.stream("[1, 2]", schema=list[int]).items()) == [1, 2]
        with client.stream("[10,20,30]", schema=list[int]) as stream:
            assert next(stream.partials()).data == [10]
            assert [delta.text for delta in stream] == ["20,3", "0]"]
            assert stream.result().value == [10, 20, 30]
        with pytest.raises(TruncatedOutputError):
            list(client.stream("[10,20,30]", schema=list[int], max_tokens=1))
    assert not client.healthy()
    assert client.start() is client
    client.close()


def test_map_and_chain():
    rows = ["a", "b", "c"]

    def longer(row, previous):
        return row + (previous.text if previous else "")

    with BlockingClient(echo()) as client:
        assert [it.result.text for it in client.map(rows, str.upper)] == ["A", "B", "C"]
        assert [it.result.text for it in client.chain(rows, longer)] == ["a", "ba", "cba"]
    with BlockingClient(ScriptedEngine("one", respond=lambda _: threading.Event())) as client:
        outcomes = client.map(rows, str, ordered=False)
        assert next(outcomes).result.text == "one"
        outcomes.close()
        assert client.stats().in_flight == 0


def test_break_aborts():
    with BlockingClient(ScriptedEngine(("word", threading.Event()))) as client:
        stream = client.stream("Go")
        for _ in stream:
            break
        assert client.stats().in_flight == 0
        with pytest.raises(ClosedError):
            stream.result()


@pytest.mark.parametrize("call", [lambda it: it.generate("Go"), lambda it: list(it.stream("Go"))])
def test_ctrl_c_aborts_and_the_client_lives_on(call):
    def interrupt(_request):
        main = threading.main_thread().ident
        threading.Timer(0.1, signal.pthread_kill, (main, signal.SIGALRM)).start()
        return threading.Event()

    # A test run in the background ignores SIGINT, so another signal stands in for it.
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with BlockingClient(ScriptedEngine(respond=interrupt)) as client:
            with pytest.raises(KeyboardInterrupt):
                call(client)
            wait_until(lambda: client.stats().in_flight == 0)
            assert client.healthy()
    finally:
        signal.signal(signal.SIGALRM, before)


def test_threads_run_side_by_side():
    gate = threading.Event()
    engine = ScriptedEngine(respond=lambda request: (gate, request.prompt.text))
    with BlockingClient(engine) as client, ThreadPoolExecutor(8) as pool:
        results = pool.map(client.generate, "abcdefgh")
        wait_until(lambda: client.stats().in_flight == 8)
        gate.set()
        assert "".join(result.text for result in results) == "abcdefgh"


async def test_it_works_inside_a_running_loop_and_can_share_a_client():
    async with Client(echo()) as client:
        assert BlockingClient(client).generate("Hi").text == (await client.generate("Hi")).text
        with pytest.raises(ConfigError, match="max_in_flight"):
            BlockingClient(client, max_in_flight=1)


def test_a_call_from_its_own_loop_is_an_error_and_no_deadlock():
    with BlockingClient(ScriptedEngine("1")) as client:
        nested = Annotated[int, AfterValidator(lambda _: client.stats())]
        with pytest.raises(ConfigError, match="wait for itself"):
            client.generate("Go", schema=nested)


def test_a_script_exits_with_a_stream_half_read():
    script = """
from asyncsdk import BlockingClient
from asyncsdk.testing import ScriptedEngine
client = BlockingClient(ScriptedEngine(list(range(500)), delay=0.01)).start()
items = client.stream("Go", schema=list[int]).items()
print(next(items))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"0\n", b"")


def test_a_forked_worker_is_told_to_start_its_own_client():
    script = """
import os, sys
from asyncsdk import BlockingClient, ClosedError
from asyncsdk.testing import ScriptedEngine
client = BlockingClient(ScriptedEngine("parent")).start()
if os.fork() == 0:
    try:
        client.generate("Go")
    except ClosedError as error:
        with BlockingClient(ScriptedEngine("worker")) as own:
            print("forked" in str(error), own.generate("Go").text)
    sys.exit()
os.wait()
print(client.generate("Go").text)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120)
    assert done.stdout == b"True worker\nparent\n", done.stderr
