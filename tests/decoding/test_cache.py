import gc
import threading
import time
import weakref
from types import SimpleNamespace

import pytest

from asyncsdk import OverloadedError, SchemaError
from asyncsdk.decoding import cache as cache_module
from asyncsdk.decoding.cache import CompileCache
from asyncsdk.schemas import limits
from tests.decoding.harness import compiled

THREADS = 2 * cache_module.THREADS_PER_END


@pytest.fixture
def gate():
    event = threading.Event()
    yield event
    event.set()


def quick(size=1):
    return lambda: SimpleNamespace(size=size)


def held(gate):
    return lambda: gate.wait() and SimpleNamespace(size=1)


def stoppable(gate):
    """Like our own rewriting, which checks whether it should stop."""

    def rewrite():
        while not gate.wait(0.001):
            limits.check_time()
        return SimpleNamespace(size=1)

    return rewrite


@pytest.fixture
def soon_slow(monkeypatch):
    monkeypatch.setattr(cache_module, "SLOW_SECONDS", 0.02)


def until(condition):
    while not condition():
        time.sleep(0.001)


def join_all_but(threads):
    """A thread is listed before it has started, when `join` would raise."""
    until(lambda: set(threading.enumerate()) <= threads)


def test_many_who_ask_at_once_share_one_compile(gate):
    cache = CompileCache()
    futures = [cache.get("key", "backend", held(gate)) for _ in range(20)]
    gate.set()
    results = {id(future.result()) for future in futures}
    assert (len(results), cache.misses, cache.hits) == (1, 1, 19)


def test_each_caller_gets_its_own_copy_of_an_error(gate):
    def refuse():
        gate.wait()
        raise SchemaError("No.", path="#/a", keyword="not", backend="backend")

    cache = CompileCache()
    futures = [cache.get("key", "backend", refuse) for _ in range(2)]
    gate.set()
    with pytest.raises(SchemaError) as raised:
        futures[0].result()
    futures += [cache.get("key", "backend", refuse) for _ in range(2)]
    errors = [future.exception() for future in futures[1:]]
    assert len({id(error) for error in (raised.value, *errors)}) == 4
    for error in errors:
        assert (str(error), error.path, error.keyword) == ("No.", "#/a", "not")
        assert error.__traceback__ is None


def test_failures_are_remembered():
    cache, calls = CompileCache(), []

    def broken():
        calls.append(1)
        raise KeyboardInterrupt("a panic")

    for _ in range(2):
        with pytest.raises(SchemaError, match="a panic"):
            cache.get("key", "backend", broken).result()
    assert calls == [1]


def test_neither_a_hit_nor_another_backend_waits_behind_slow_compiles(gate):
    cache = CompileCache()
    cache.get("warm", "slow", quick()).result()
    slow = [cache.get(index, "slow", held(gate)) for index in range(10)]
    assert cache.get("warm", "slow", quick()).done()
    assert cache.get("new", "other", quick(7)).result().size == 7
    assert not any(future.done() for future in slow)


def test_slow_compiles_time_out_and_are_bounded(gate):
    cache = CompileCache(seconds=0.05)
    threads = set(threading.enumerate())
    for index in range(THREADS):
        with pytest.raises(SchemaError, match="did not compile"):
            cache.get(index, "backend", held(gate)).result()
    with pytest.raises(OverloadedError):
        cache.get("more", "backend", quick()).result()
    gate.set()
    join_all_but(threads)
    assert cache.get("more", "backend", quick()).result().size == 1
    assert cache.get(0, "backend", quick(7)).result().size == 1  # The late result has been kept.


@pytest.mark.usefixtures("soon_slow")
@pytest.mark.parametrize("slow", [held, stoppable])
def test_a_quick_compile_passes_a_backlog_and_each_of_those_gets_its_turn(gate, slow):
    cache = CompileCache()
    backlog = [cache.get(index, "backend", slow(gate)) for index in range(60)]
    for key in "abc":
        assert cache.get(key, "backend", quick(7)).result(30).size == 7
    assert not any(future.done() for future in backlog)
    gate.set()
    assert [future.result(30).size for future in backlog] == [1] * 60


@pytest.mark.usefixtures("soon_slow")
def test_a_slow_compile_makes_way_when_no_thread_is_left(gate):
    cache, slow, started = CompileCache(), [], threading.Semaphore(0)
    for index in range(THREADS):
        slow.append(cache.get(index, "backend", lambda: started.release() or stoppable(gate)()))
        assert started.acquire(timeout=30)
    assert cache.get("new", "backend", quick(7)).result(30).size == 7
    gate.set()
    assert [future.result(30).size for future in slow] == [1] * THREADS


def test_compiles_that_nobody_awaits_are_dropped_or_stopped(gate):
    cache, threads = CompileCache(), set(threading.enumerate())
    for future in [cache.get(index, "backend", stoppable(gate)) for index in range(60)]:
        future.cancel()
    join_all_but(threads)
    assert (len(cache), cache.count_abandoned()) == (0, 0)
    assert cache.get(0, "backend", quick(7)).result(30).size == 7


@pytest.mark.usefixtures("soon_slow")
def test_an_abandoned_compile_that_cannot_stop_is_counted_and_its_result_kept(gate):
    cache, threads = CompileCache(), set(threading.enumerate())
    cache.get("key", "backend", held(gate)).cancel()
    until(cache.count_abandoned)
    gate.set()
    join_all_but(threads)
    assert cache.count_abandoned() == 0
    assert cache.get("key", "backend", quick(7)).result().size == 1


@pytest.mark.parametrize("cancelled_first", [False, True])
def test_cancelling_does_not_harm_another_caller(gate, cancelled_first):
    cache = CompileCache()
    leaving = cache.get("key", "backend", stoppable(gate))
    if cancelled_first:
        leaving.cancel()
    staying = cache.get("key", "backend", stoppable(gate))
    leaving.cancel()
    gate.set()
    assert staying.result(30).size == 1


def test_a_compile_that_timed_out_without_using_its_time_stops_and_may_be_tried_again():
    cache, threads = CompileCache(seconds=0.2), set(threading.enumerate())
    with pytest.raises(SchemaError, match="did not compile"):
        cache.get("key", "backend", stoppable(threading.Event())).result()
    join_all_but(threads)
    assert cache.get("key", "backend", quick(7)).result().size == 7


def test_the_queue_is_bounded(gate, monkeypatch):
    monkeypatch.setattr(cache_module, "MAX_WAITING", 3)
    cache = CompileCache()
    futures = [cache.get(index, "backend", held(gate)) for index in range(THREADS + 4)]
    assert isinstance(futures[-1].exception(30), OverloadedError)


def test_least_recently_used_entries_go_first():
    cache = CompileCache(entries=2)
    for key in ("a", "b", "a", "c", "a", "b"):
        cache.get(key, "backend", quick()).result()
    assert (len(cache), cache.hits, cache.misses) == (2, 2, 4)


def test_memory_is_bounded():
    cache = CompileCache()
    for key in range(5):
        cache.get(key, "backend", quick(cache_module.MAX_BYTES // 2)).result()
    assert len(cache) == 2


def test_an_entry_larger_than_the_cache_is_kept_alone():
    cache = CompileCache()
    for key, size in [("small", 1), *[("huge", 2 * cache_module.MAX_BYTES)] * 2]:
        assert cache.get(key, "backend", quick(size)).result().size == size
    assert (len(cache), cache.hits) == (1, 1)


def test_key_is_the_content_and_order_counts():
    def schema(*names):
        return {"properties": {name: {"type": "null"} for name in names}}

    assert compiled(schema("a", "b")) is compiled(schema("a", "b"))
    assert compiled(schema("a", "b")) is not compiled(schema("b", "a"))


@pytest.mark.parametrize("refused", [False, True])
def test_an_entry_keeps_neither_its_source_nor_the_requests_that_waited(gate, refused):
    class Source:
        def compile(self):
            gate.wait()
            if refused:
                raise SchemaError("No.")
            return SimpleNamespace(size=1)

    class Request:
        def resume(self, compiled): ...

    cache, source, request = CompileCache(), Source(), Request()
    alive = weakref.WeakSet([source, request])
    threads = set(threading.enumerate())
    future = cache.get("key", "backend", source.compile)
    future.add_done_callback(request.resume)
    gate.set()
    assert isinstance(future.exception(), SchemaError) == refused
    join_all_but(threads)
    del source, request, future
    gc.collect()
    assert (len(cache), list(alive)) == (1, [])
