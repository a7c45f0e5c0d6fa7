import gc
import threading
import weakref
from types import SimpleNamespace

import pytest

from asyncsdk import OverloadedError, SchemaError
from asyncsdk.decoding import cache as cache_module
from asyncsdk.decoding.cache import CompileCache
from tests.decoding.harness import compiled


@pytest.fixture
def gate():
    event = threading.Event()
    yield event
    event.set()


def quick(size=1):
    return lambda: SimpleNamespace(size=size)


def held(gate):
    return lambda: gate.wait() and SimpleNamespace(size=1)


def join_all_but(threads):
    for thread in set(threading.enumerate()) - threads:
        thread.join()


def test_many_who_ask_at_once_share_one_compile(gate):
    cache = CompileCache()
    futures = {cache.get("key", "lane", held(gate)) for _ in range(20)}
    assert (len(futures), cache.misses, cache.hits) == (1, 1, 19)


def test_failures_are_remembered():
    cache, calls = CompileCache(), []

    def broken():
        calls.append(1)
        raise KeyboardInterrupt("a panic")

    for _ in range(2):
        with pytest.raises(SchemaError, match="a panic"):
            cache.get("key", "lane", broken).result()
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
    for index in range(cache_module.ABANDONED_PER_LANE):
        with pytest.raises(SchemaError, match="did not compile"):
            cache.get(index, "lane", held(gate)).result()
    with pytest.raises(OverloadedError):
        cache.get("more", "lane", quick()).result()
    gate.set()
    join_all_but(threads)
    assert cache.get("more", "lane", quick()).result().size == 1
    assert cache.get(0, "lane", quick(7)).result().size == 1  # The late result has been kept.


def test_least_recently_used_entries_go_first():
    cache = CompileCache(entries=2)
    for key in ("a", "b", "a", "c", "a", "b"):
        cache.get(key, "lane", quick()).result()
    assert (len(cache), cache.hits, cache.misses) == (2, 2, 4)


def test_memory_is_bounded():
    cache = CompileCache()
    for key in range(5):
        cache.get(key, "lane", quick(cache_module.MOST_BYTES // 2)).result()
    assert len(cache) == 2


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
    future = cache.get("key", "lane", source.compile)
    future.add_done_callback(request.resume)
    gate.set()
    assert isinstance(future.exception(), SchemaError) == refused
    join_all_but(threads)
    del source, request, future
    gc.collect()
    assert (len(cache), list(alive)) == (1, [])
