"""`Examples`: a pool of labelled pairs, of which each prompt is shown the nearest."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

from asyncsdk.calls.examples import checked_pairs
from asyncsdk.calls.prompt import check_prompt
from asyncsdk.errors import ConfigError, RequestError
from asyncsdk.support.checks import positive_int
from asyncsdk.support.threads import Once, offload, take_turns
from asyncsdk.types import ExamplePool, Neighbour, Options, Pair, PromptInput

if TYPE_CHECKING:
    from asyncsdk.tasks.search import Index


class Examples(ExamplePool):
    """A pool for the `examples` option. Each prompt is shown the `k` pairs that are most like it.

    Make it once and reuse it: its index is built on first use, in a thread. If the examples would
    leave no room for the answer, the farthest are left out.

    Args:
        pairs: `(prompt, value)` pairs. A value is an instance of the schema, or plain data.
        k: How many to show.
        embed: Maps a list of texts to a vector for each. It is called in a thread. Without it,
            texts are compared by their spelling, and nothing is downloaded.

    Raises:
        ConfigError: The pool is empty, or an argument is bad. On first use with a schema, a pair
            that does not fit it raises this too.

    Example:
        examples = Examples([("Acme billed 12.50", {"vendor": "Acme", "total": 12.5})], k=4)
        result = await client.generate("Bolt billed 3.20", schema=Invoice, examples=examples)
    """

    def __init__(
        self, pairs: Iterable[Pair], k: int = 4, embed: Callable[[list[str]], Any] | None = None
    ) -> None:
        self.pairs = checked_pairs(pairs, "pairs")
        self.k = positive_int("k", k)
        if not self.pairs:
            raise ConfigError(
                "The pool is empty: Examples needs at least one (prompt, value) pair."
            )
        if embed is not None and (not callable(embed) or inspect.iscoroutinefunction(embed)):
            raise ConfigError(f"`embed` must be a plain function of a list (got {embed!r:.80}).")
        self._embed = embed
        self._index: Once[Index] = Once()

    def __repr__(self) -> str:
        return f"Examples(<{len(self.pairs):,} pairs>, k={self.k})"

    def __reduce__(self) -> tuple[Any, ...]:
        """An index cannot be pickled, so a copy builds its own."""
        return type(self), (self.pairs, self.k, self._embed)

    async def nearest(self, text: str, count: int) -> list[Neighbour]:
        index = await self._index.get(self._build_index)
        count = min(count, len(self.pairs))
        found = await offload(partial(index.search, text, count))
        # A pair that shares nothing with the text still shows what an answer looks like.
        taken = {neighbour.position for neighbour in found}
        others = (Neighbour(at, 0.0) for at in range(len(self.pairs)) if at not in taken)
        return [*found, *islice(others, count - len(found))]

    def _build_index(self) -> "Index":
        from asyncsdk.tasks.search import EmbeddingIndex, LexicalIndex

        texts = [check_prompt(prompt, {}, None).user_text() for prompt, _ in self.pairs]
        return LexicalIndex(texts) if self._embed is None else EmbeddingIndex(texts, self._embed)


class _PoolWithout(ExamplePool):
    """A view of a pool, in which some pairs are neither shown nor given a vote."""

    def __init__(self, pool: ExamplePool, hidden: Collection[int]) -> None:
        self.pairs, self.k = pool.pairs, pool.k
        self._pool = pool
        self._hidden = hidden

    # It stands for its pool, whose pairs are checked once, and not again for each view.
    def __eq__(self, other: object) -> bool:
        return other is self or other is self._pool

    def __hash__(self) -> int:
        return hash(self._pool)

    async def nearest(self, text: str, count: int) -> list[Neighbour]:
        found = await self._pool.nearest(text, count + len(self._hidden))
        return [each for each in found if each.position not in self._hidden][:count]


def leaving_out(
    options: Options, prompts: Iterable[PromptInput]
) -> Callable[[PromptInput], Options]:
    """Return a function that gives each of `prompts` options in which it is not an example.

    Making it reads every prompt and example, and so blocks.
    """
    if not (examples := options.get("examples")):
        return lambda _: options
    pairs = examples.pairs if isinstance(examples, ExamplePool) else examples
    positions = defaultdict(set)
    for position, (prompt, _) in enumerate(pairs):
        positions[prompt_key(prompt)].add(position)
    own_positions = {id(prompt): positions[prompt_key(prompt)] for prompt in prompts}

    def options_for(prompt: PromptInput) -> Options:
        if not (hidden := own_positions[id(prompt)]):
            return options
        if isinstance(examples, ExamplePool) and len(hidden) < len(pairs):
            return {**options, "examples": _PoolWithout(examples, hidden)}
        return {**options, "examples": [pair for at, pair in enumerate(pairs) if at not in hidden]}

    return options_for


def prompt_key(prompt: PromptInput) -> bytes | str:
    """Return what equal prompts share, be they strings or messages. Images are read: it blocks."""
    from asyncsdk.batch.digests import row_digest  # Keeps `import asyncsdk` light.

    take_turns()
    try:
        return row_digest(b"", check_prompt(prompt, {}, None).messages or ())
    except (RequestError, OSError, ValueError, TypeError):  # Whoever sends it reports that.
        return repr(prompt)
