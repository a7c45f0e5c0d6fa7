"""`Examples`: a pool of labelled pairs, of which each prompt is shown the nearest."""

import inspect
from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

from asyncsdk.calls.examples import checked_pairs
from asyncsdk.calls.prompt import check_prompt
from asyncsdk.errors import ConfigError
from asyncsdk.support.checks import positive_int
from asyncsdk.support.threads import Once, offload
from asyncsdk.types import ExamplePool, Neighbour, Pair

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
