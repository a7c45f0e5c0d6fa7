import asyncio
import gc
import itertools
import weakref

import pytest
from hypothesis import given
from hypothesis import strategies as st

from asyncsdk import Client, ClosedError, ConfigError, EngineDeadError, RequestError, SchemaError
from asyncsdk.testing import ScriptedEngine
from tests.batch.scripts import (
    HeldEngine,
    collect,
    echo,
    first_letter,
    joined,
    prompts,
    texts,
    until,
)


@pytest.fixture
async def client():
    async with Client(ScriptedEngine(respond=echo)) as started:
        yield started


@given(
    rows=st.lists(st.sampled_from(["a1", "a2", "abad", "b1", "bbad", "c1", "d1"]), max_size=25),
    concurrency=st.integers(1, 5),
    lookahead=st.integers(1, 9),
    ordered=st.booleans(),
)
def test_a_chain_gives_what_the_row_by_row_loop_gives(rows, concurrency, lookahead, ordered):
    expected, last = [], {}
    for row in rows:
        text = f"{last[row[0]]}>{row}" if row[0] in last else row
        expected.append(None if row.endswith("bad") else text)
        last |= {row[0]: text} if expected[-1] else {}

    async def run():
        limits = {"concurrency": concurrency, "lookahead": lookahead, "ordered": ordered}
        async with Client(ScriptedEngine(respond=echo)) as client:
            return await collect(client.chain(rows, joined, key=first_letter, **limits))

    outcomes = asyncio.run(run())
    outcomes = outcomes if ordered else sorted(outcomes, key=lambda it: it.index)
    assert [(it.index, it.row) for it in outcomes] == list(enumerate(rows))
    assert texts(outcomes) == expected
    assert [isinstance(it.error, RequestError) for it in outcomes] == [not it for it in expected]


async def test_no_key_means_one_chain(client):
    assert texts(await collect(client.chain(["a", "b", "c"], joined))) == ["a", "a>b", "a>b>c"]


@pytest.mark.parametrize(
    ("limits", "running"),
    [({}, "abc"), ({"concurrency": 2}, "ab"), ({"lookahead": 4}, "ab"), ({"lookahead": 3}, "a")],
)
async def test_adjacent_chains_run_together_within_the_limits(limits, running):
    rows = [f"{key}{step}" for key in "abc" for step in range(3)]
    async with Client(engine := HeldEngine()) as client:
        run = client.chain(rows, lambda row, _: row, key=first_letter, **limits)
        reading = asyncio.create_task(collect(run))
        await until(lambda: len(engine.waiting) >= len(running))
        await asyncio.sleep(0.05)
        assert engine.waiting == {f"{key}0" for key in running}
        engine.released.update(rows)
        assert texts(await reading) == rows


async def test_unordered_outcomes_come_as_they_finish():
    async with Client(engine := HeldEngine("b")) as client:
        run = client.map(["a", "b"], str, ordered=False)
        assert (await anext(run)).index == 1
        engine.released.add("a")
        assert [it.index for it in await collect(run)] == [0]


async def test_several_readers_share_the_rows_and_all_reach_the_end(client):
    run = client.map(range(10), str)
    shares = await asyncio.gather(*(collect(run) for _ in range(3)))
    assert sorted(it.index for share in shares for it in share) == list(range(10))


async def test_a_run_keeps_under_max_in_flight():
    async with Client(ScriptedEngine(respond=echo, delay=0.002), max_in_flight=2) as client:
        assert all(texts(await collect(client.map(range(20), str))))


async def test_input_is_read_lazily_and_delivered_rows_are_let_go(client):
    class Row:
        pass

    alive, read = weakref.WeakSet(), itertools.count()

    def endless():
        for _ in read:
            alive.add(row := Row())
            yield row

    async for outcome in client.chain(endless(), lambda *_: "x", key=lambda _: 0, lookahead=10):
        if outcome.index == 300:
            await asyncio.sleep(0.05)
            gc.collect()
            assert len(alive) <= 12
            break
    assert next(read) <= 311


async def test_async_rows_and_async_prompts(client):
    more = asyncio.Event()

    async def rows():
        yield "a"
        await more.wait()  # An outcome must not wait for the next row.
        yield "b"

    async def prompt(row):
        return row.upper()

    run = client.map(rows(), prompt)
    assert (await anext(run)).result.text == "A"
    more.set()
    assert texts(await collect(run)) == ["B"]


async def test_a_dataframe_gives_a_dict_for_each_row(client):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"file name": ["a", "b"], "page": [1, 2]}, index=[7, 3])
    outcomes = await collect(client.map(frame, lambda row: f"{row['file name']}{row['page']}"))
    assert texts(outcomes) == ["a1", "b2"]
    assert (outcomes[1].index, outcomes[1].row) == (1, {"file name": "b", "page": 2})


async def test_a_row_that_breaks_a_callback_fails_alone(client):
    rows = [{"k": 1, "t": "a"}, {"t": "b"}, {"k": 1}, {"k": [], "t": "c"}, {"k": 1, "t": " "}]
    rows.append({"k": 1, "t": "d"})
    run = client.chain(
        rows, lambda row, last: row["t"].strip() and joined(row["t"], last), key=lambda it: it["k"]
    )
    outcomes = await collect(run)
    kinds = [type(it.error) for it in outcomes[1:-1]]
    assert kinds == [KeyError, KeyError, TypeError, RequestError]
    assert outcomes[-1].result.text == "a>d"


async def test_broken_input_is_raised_after_the_rows_before_it(client):
    def rows():
        yield "a"
        raise OSError("unplugged")

    run = client.map(rows(), str)
    assert (await anext(run)).result.text == "a"
    with pytest.raises(OSError, match="unplugged"):
        await anext(run)


@pytest.mark.parametrize("place", ["rows", "prompt"])
async def test_a_cancelled_lookup_never_passes_for_the_end_of_the_rows(client, place):
    lookup = asyncio.Future()

    async def rows():
        yield "a"
        yield await lookup if place == "rows" else "b"

    async def prompt(row):
        return row if row == "a" else await lookup

    run = client.map(rows(), prompt)
    assert (await anext(run)).result.text == "a"
    lookup.cancel()
    with pytest.raises(ClosedError, match="cancelled"):
        await anext(run)


async def test_on_error_raise_delivers_earlier_rows_and_starts_no_later_ones():
    async with Client(engine := HeldEngine("bbad", "b2", "a1")) as client:
        rows = ["a0", "a1", "bbad", "b2", "c0"]
        run = client.chain(rows, lambda row, _: row, key=first_letter, on_error="raise")
        first = asyncio.ensure_future(anext(run))
        await until(lambda: "bbad" in prompts(engine))
        engine.released.add("a0")
        assert texts([await first, await anext(run)]) == ["a0", "a1"]
        with pytest.raises(RequestError, match="index 2"):
            await anext(run)
        await until(lambda: not engine.waiting)
        assert "b2" not in prompts(engine)


async def test_a_dead_engine_ends_the_run():
    async with Client(engine := ScriptedEngine("one", EngineDeadError("gone"))) as client:
        run = client.map(itertools.count(), str, concurrency=1)
        assert (await anext(run)).result.text == "one"
        with pytest.raises(EngineDeadError):
            await anext(run)
    assert len(engine.requests) == 2


async def test_what_would_fail_every_row_is_raised(client):
    with pytest.raises(SchemaError):
        await collect(client.map(["a"], str, schema="no schema"))
    await client.aclose()
    with pytest.raises(ClosedError):
        await collect(client.map(["a"], str))


@pytest.mark.parametrize("way", ["break", "raise", "cancel", "aclose", "drop"])
async def test_leaving_aborts_what_is_in_flight(way):
    async def loop(run):
        async for _ in run:
            await until(lambda: len(engine.waiting) == 2)
            if way == "break":
                break
            if way == "raise":
                raise ValueError
            asyncio.current_task().cancel()

    async with Client(engine := HeldEngine("a")) as client:
        tasks = asyncio.all_tasks()
        run = client.map(["a", "b", "c"], str)
        if way in ("aclose", "drop"):
            await anext(run)
            await until(lambda: len(engine.waiting) == 2)
            run = await run.aclose() if way == "aclose" else None
        else:
            await asyncio.gather(loop(run), return_exceptions=True)
            with pytest.raises(ClosedError):
                await anext(run)
        await until(lambda: not engine.waiting and asyncio.all_tasks() == tasks)
        assert prompts(engine) == ["a"]


async def test_a_loop_that_shuts_down_just_as_a_run_starts_is_not_held_up(client):
    others = asyncio.all_tasks()
    reading = asyncio.create_task(collect(client.map(["a"], str)))
    await asyncio.sleep(0)  # The run's task now exists, but has not taken a step.
    for task in asyncio.all_tasks() - others:
        task.cancel()
    await until(reading.cancelled)
    assert asyncio.all_tasks() == others


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"concurrency": 0}, "concurrency"),
        ({"lookahead": True}, "lookahead"),
        ({"on_error": "skip"}, "on_error"),
        ({"checkpoint": 3}, "checkpoint"),
        ({"checkpoint": ""}, "checkpoint"),
        ({"ordered": 1}, "ordered"),
        ({"progress": "yes"}, "progress"),
        ({"chekpoint": "a"}, "Did you mean 'checkpoint'"),
        ({"temperature": 9}, "temperature"),
        ({"rows": "lines.csv"}, "iterable of rows"),
        ({"prompt": lambda row: row}, r"f\(row, previous\)"),
        ({"key": "page"}, r"f\(row\)"),
        ({"key": asyncio.sleep}, "cannot be async"),
    ],
)
def test_bad_arguments_are_refused_at_the_call(arguments, message):
    with pytest.raises(ConfigError, match=message):
        Client(ScriptedEngine()).chain(**{"rows": [], "prompt": joined, **arguments})


async def test_progress_shows_rows_rate_and_time_left_only_where_wanted(client, capsys):
    await collect(client.map(["a", "bad"], str))
    assert capsys.readouterr() == ("", "")
    await collect(client.map(["a", "bad"], str, progress=True))
    out, err = capsys.readouterr()
    assert not out
    assert all(part in err for part in ("2/2", "<00:00", "row", "1 failed"))
