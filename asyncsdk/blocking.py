"""`Client` without `await`. Every method is derived from the async one, on a background loop."""

import inspect
import os
import queue
import sys
import threading
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial, wraps
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, Unpack, overload

import anyio

from asyncsdk.calls.stream import Stream
from asyncsdk.client import Client
from asyncsdk.errors import ConfigError
from asyncsdk.schemas.forms import Form
from asyncsdk.support.threads import Wakeup
from asyncsdk.types import Delta, Message, Options, PromptInput, Result
from asyncsdk.types.tools import Approve, Function

if TYPE_CHECKING:
    from anyio.from_thread import BlockingPortal

    class _StreamOptions(Options, total=False):
        tools: Sequence[Function] | None
        approve: Approve | None
        max_steps: int
        tool_choice: str


T = TypeVar("T")

_THREAD_NAME = "asyncsdk-blocking"
_CLEANUP_SECONDS = 30.0

# By process id, because a fork, such as a WSGI server's worker, does not inherit the thread.
_portals: dict[int, Future["BlockingPortal"]] = {}


def _portal() -> "BlockingPortal":
    if threading.current_thread().name == _THREAD_NAME:
        raise ConfigError(
            "A BlockingClient cannot be called from a prompt function or a validator that a "
            "BlockingClient is running: it would wait for itself."
        )
    fresh: Future[BlockingPortal] = Future()
    opened = _portals.setdefault(os.getpid(), fresh)
    if opened is fresh:
        threading.Thread(
            target=anyio.run, args=(_serve, fresh), name=_THREAD_NAME, daemon=True
        ).start()
    return opened.result()


async def _serve(opened: Future["BlockingPortal"]) -> None:
    from anyio.from_thread import BlockingPortal  # Slow to import, and async programs need none.

    async with BlockingPortal() as portal:
        opened.set_result(portal)
        await portal.sleep_until_stopped()


def _run(function: Callable[[], Awaitable[T]]) -> T:
    future = _portal().start_task_soon(function)
    try:
        return future.result()
    finally:
        future.cancel()  # Ctrl-C aborts the request.


def _iterate(iterable: AsyncIterable[T]) -> Iterator[T]:
    """Iterate from another thread. One task reads every item, as task groups need, on demand."""
    items: queue.SimpleQueue[tuple[T, Wakeup] | None] = queue.SimpleQueue()
    finished = threading.Event()
    wanted = True

    async def pump() -> None:
        iterator = iterable if isinstance(iterable, AsyncIterator) else aiter(iterable)
        try:
            while wanted:
                item, resume = await anext(iterator), Wakeup()
                items.put((item, resume))
                await resume.wait()
        except StopAsyncIteration:
            pass
        finally:
            try:
                if aclose := getattr(iterator, "aclose", None):
                    await aclose()
            finally:
                finished.set()

    future = _portal().start_task_soon(pump)
    future.add_done_callback(lambda _: items.put(None))
    try:
        while entry := items.get():
            item, resume = entry
            yield item
            resume.set()
        future.result()
    except GeneratorExit:
        wanted = False
        resume.set()
    except BaseException:
        future.cancel()
        raise
    finally:
        # The collector may close a forgotten iterator on the loop's own thread, or at exit.
        if not sys.is_finalizing() and threading.current_thread().name != _THREAD_NAME:
            finished.wait(_CLEANUP_SECONDS)


def _blocking(value: Any) -> Any:
    """Wrap what the async API returned in its blocking form, if it has one."""
    if isinstance(value, Client):
        return BlockingClient(value)
    if isinstance(value, AsyncIterator):
        return _iterate(value)
    return BlockingStream(value) if isinstance(value, Stream) else value


def _derived_method(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method, assigned=("__name__", "__doc__"))
    def call(self: "_Facade", *args: Any, **kwargs: Any) -> Any:
        bound = partial(getattr(self._target, method.__name__), *args, **kwargs)
        value = _run(bound) if inspect.iscoroutinefunction(method) else bound()
        return self if value is self._target else _blocking(value)

    return call


def _derived_constructor(constructor: Callable[..., Any]) -> Any:
    @wraps(constructor)
    def call(*args: Any, **kwargs: Any) -> Any:
        return _blocking(constructor(*args, **kwargs))

    return staticmethod(call)


class _Facade:
    """A subclass gets a blocking form of each public member of `like`. `aclose` is `close`."""

    _target: Any

    def __init_subclass__(cls, like: type | None = None) -> None:
        super().__init_subclass__()
        for name, member in inspect.getmembers(like, inspect.isroutine):
            if not name.startswith("_"):
                derive = _derived_constructor if inspect.ismethod(member) else _derived_method
                setattr(cls, "close" if name == "aclose" else name, derive(member))
        for name, member in inspect.getmembers(like, lambda each: isinstance(each, property)):
            setattr(cls, name, property(attrgetter(f"_target.{name}"), doc=member.__doc__))

    def __enter__(self) -> Self:
        _run(self._target.__aenter__)
        return self

    def __exit__(self, *exception: object) -> None:
        _run(partial(self._target.__aexit__, *exception))

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Callable[..., Any]: ...


class BlockingStream(_Facade, Generic[T], like=Stream):
    """A `Stream`, for `with` and `for`."""

    def __init__(self, stream: Stream[T]) -> None:
        self._target = stream

    def __iter__(self) -> Iterator[Delta]:
        return _iterate(self._target)

    if TYPE_CHECKING:
        messages: list[Message]

        def result(self) -> Result[T]: ...


class BlockingClient(_Facade, like=Client):
    """A `Client` for scripts and WSGI apps, with all of its methods and no `await`.

    Write `with`, `for` and `close()` in place of `async with`, `async for` and `aclose()`. Any
    number of threads may call it at once, and their requests are batched. `break` and Ctrl-C abort
    the request. It works inside a running event loop, but blocks that loop while it waits.

    Calls run on one background thread. So do your validators, and the `rows` and `prompt` of `map`
    and `chain`. These must not call a `BlockingClient`, or use a database cursor or lazy query
    that is tied to your own thread.

    Args:
        model: As for `Client`. It may also be a `Client`, whose engine is then shared.
        **arguments: As for `Client`.

    Raises:
        ConfigError: As for `Client`; or arguments are passed along with a `Client`.

    Example:
        with BlockingClient("HuggingFaceTB/SmolLM2-360M-Instruct") as client:
            print(client.generate("Is the sea salty?", schema=bool).value)
    """

    def __init__(self, model: Any, **arguments: Any) -> None:
        if isinstance(model, Client) and arguments:
            raise ConfigError(f"Arguments ({', '.join(arguments)}) cannot go with a ready Client.")
        self._target = model if isinstance(model, Client) else Client(model, **arguments)

    def __repr__(self) -> str:
        return f"Blocking{self._target!r}"

    if TYPE_CHECKING:  # Type checkers cannot see derived methods, so the typed ones are declared.
        model: str
        defaults: Options

        @overload
        def generate(
            self, prompt: PromptInput, *, schema: type[T] | Form[T], **options: Unpack[Options]
        ) -> Result[T]: ...
        @overload
        def generate(
            self, prompt: PromptInput, *, schema: object = None, **options: Unpack[Options]
        ) -> Result[Any]: ...
        def generate(self, *args: Any, **kwargs: Any) -> Any: ...

        @overload
        def stream(
            self,
            prompt: PromptInput,
            *,
            schema: type[T] | Form[T],
            **options: Unpack[_StreamOptions],
        ) -> BlockingStream[T]: ...
        @overload
        def stream(
            self, prompt: PromptInput, *, schema: object = None, **options: Unpack[_StreamOptions]
        ) -> BlockingStream[Any]: ...
        def stream(self, *args: Any, **kwargs: Any) -> Any: ...
