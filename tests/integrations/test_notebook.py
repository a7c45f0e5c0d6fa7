"""Notebook logic on the scripted engine, in a real kernel where it takes one."""

import pytest
from pydantic import BaseModel

from asyncsdk import Client, ConfigError, Outcome, RequestError, Result
from asyncsdk.integrations.notebook import to_dataframe
from asyncsdk.testing import ScriptedEngine
from tests.kernels import started_kernel

SETUP = """
import threading
from asyncsdk import Client
from asyncsdk.integrations.notebook import show
from asyncsdk.testing import ScriptedEngine
held = []
"""
START = "held.append(await Client(ScriptedEngine()).start())"
RUNNING = "[await it.healthy() for it in held]"


@pytest.fixture(scope="module")
def shared_kernel():
    with started_kernel() as kernel:
        yield kernel


@pytest.fixture
def kernel(shared_kernel):
    shared_kernel.run(SETUP)
    return shared_kernel


def test_a_cell_run_again_closes_its_own_clients_and_no_others(kernel):
    kernel.run(f"{START}; {START}", cell_id="first")
    kernel.run(f"{START}; {START}", cell_id="second")
    kernel.run("await held[0].start()", cell_id="first")
    assert kernel.value(RUNNING) == "[True, True, True, True]"
    kernel.run(f"{START}  # edited", cell_id="first")
    assert kernel.value(RUNNING) == "[False, False, True, True, True]"


def test_a_cell_with_no_id_is_known_by_its_source(kernel):
    for code in (START, f"{START}  # another", START):
        kernel.run(code)
    assert kernel.value(RUNNING) == "[False, True, True]"


@pytest.mark.parametrize(("reply", "schema"), [("<b>$x$ y", None), ({"<b>": "<b>$x$ y"}, "dict")])
def test_show_redraws_one_output_and_escapes_it(kernel, reply, schema):
    kernel.run(f"client = await Client(ScriptedEngine({reply!r}, delay=0.11)).start()")
    *_, writing, done = kernel.run(f"result = await show(client.stream('Go', schema={schema}))")
    assert "writing" in writing["text/html"]
    assert "&lt;b&gt;$x$ y</pre>" in done["text/html"]
    assert "<b>" not in writing["text/html"] + done["text/html"]
    assert kernel.value("result.value") == repr(reply)


def test_an_interrupt_aborts_and_the_client_lives_on(kernel):
    engine = "ScriptedEngine(('word', threading.Event()), 'next', delay=0.11)"
    kernel.run(f"client = await Client({engine}).start()")
    outputs = kernel.run("await show(client.stream('Go'))", interrupt_on="writing")
    assert "interrupted" in str(outputs)
    assert kernel.value("(await client.stats()).in_flight") == "0"
    assert kernel.value("(await client.generate('Go')).text") == "'next'"


def test_a_run_draws_its_progress_in_the_cell_that_reads_it(kernel):
    kernel.run("client = await Client(ScriptedEngine(respond=lambda request: 'ok')).start()")
    kernel.run("run = client.map(['a', ' ', 'c'], str)")
    outputs = kernel.run("outcomes = [it async for it in run]")
    assert {output["name"] for output in outputs} == {"stderr"}
    last_drawn = "".join(output["text"] for output in outputs).rpartition("\r")[2]
    assert "3/3" in last_drawn
    assert last_drawn.endswith("1 failed]\n")
    assert not kernel.run("_ = [it async for it in client.map(['a'], str, progress=False)]")


class Parcel(BaseModel):
    id: int
    error: str = "<script>"


def test_a_result_is_escaped():
    html = Result(value=[Parcel(id=1)], text="", reasoning="<img>", backend="<i>")._repr_html_()
    assert "&lt;script&gt;" in html
    assert not any(tag in html for tag in ("<script", "<img", "<i>"))


def test_outcomes_become_a_table_with_nothing_lost():
    big = 2**60 + 1
    frame = to_dataframe(
        [
            Outcome(3, {"id": "a"}, Result(value=Parcel(id=big), text="")),
            Outcome(5, {"id": "b"}, error=RequestError("too long")),
        ]
    )
    assert list(frame) == [
        *("id", "value.id", "value.error"),
        *("error", "prompt_tokens", "completion_tokens", "cut_off"),
    ]
    cut = Outcome(0, "a", Result(value="b", text="b", finish_reason="length"))
    assert (list(frame.cut_off), list(to_dataframe([cut]).cut_off)) == ([False, False], [True])
    assert (frame.loc[3, "value.id"], frame.loc[5, "error"]) == (big, "RequestError: too long")
    assert to_dataframe([]).empty


async def test_the_outcomes_of_a_batch_are_collected_first():
    async with Client(ScriptedEngine("one", "two")) as client:
        with pytest.raises(ConfigError, match="Collect"):
            to_dataframe(client.map(["a", "b"], str))
        frame = to_dataframe([it async for it in client.map(["a", "b"], str, concurrency=1)])
    assert frame[["row", "value"]].to_numpy().tolist() == [["a", "one"], ["b", "two"]]
