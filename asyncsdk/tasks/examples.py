"""`Examples`: a pool of labelled pairs, of which each prompt is shown the nearest.

The pool is searched by spelling or by embedding. A prompt that is itself in the pool can be left
out of its own examples, so that an evaluation does not show the model the answer.
"""

import inspect
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from itertools import islice
from typing import Any

from asyncsdk.calls.examples import checked_pairs
from asyncsdk.calls.prompt import check_prompt
from asyncsdk.errors import ConfigError, RequestError
from asyncsdk.support.checks import positive_int
from asyncsdk.support.threads import Once, offload, take_turns
from asyncsdk.types import ExamplePool, Neighbour, Options, Pair, PromptInput

_WRITER_BYTES = 200_000_000
_TEXTS_EMBEDDED_AT_ONCE = 256
_BAD_VECTORS = "`embed` must return one vector of finite numbers for each text, all of one length"

_Search = Callable[[str, int], list[Neighbour]]
"""Takes a text and a count, and returns up to that many neighbours, nearest first. It blocks."""


class Examples(ExamplePool):
    """A pool for the `examples` option. Each prompt is shown the `k` pairs that are most like it.

    Make it once and reuse it, since its index is built on first use, in a thread. The nearest pair
    is shown last, next to the prompt. If the examples would leave no room for the answer, the
    farthest are left out. In `Client.classify`, the nearest pairs also favour their own labels.

    Args:
        pairs: `(prompt, value)` pairs. A value is an instance of the schema, or plain data.
        k: How many pairs to show with each prompt.
        embed: A plain function that maps a list of texts to one vector for each. It is called in a
            thread, and needs NumPy. Without it, texts are compared by their spelling, and nothing
            is downloaded.

    Attributes:
        pairs: The pairs, in the order given.
        k: How many pairs each prompt is shown.

    Raises:
        ConfigError: The pool is empty, or an argument is bad. A call that uses the pool raises this
            too, if a pair does not fit its schema or `embed` returns bad vectors.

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
        self._search: Once[_Search] = Once()

    def __repr__(self) -> str:
        return f"Examples(<{len(self.pairs):,} pairs>, k={self.k})"

    def __reduce__(self) -> tuple[Any, ...]:
        """An index cannot be pickled, so a copy builds its own."""
        return type(self), (self.pairs, self.k, self._embed)

    async def nearest(self, text: str, count: int) -> list[Neighbour]:
        """Find the pairs whose prompts are most like a text.

        Args:
            text: The text to compare with each pair's prompt.
            count: How many to return. A smaller pool returns all that it has.

        Returns:
            Each pair's `position` in `pairs` and its `similarity`, the nearest first.
        """
        search = await self._search.get(self._build_index)
        count = min(count, len(self.pairs))
        found = await offload(partial(search, text, count))
        # A pair that shares nothing with the text still shows what an answer looks like.
        taken = {neighbour.position for neighbour in found}
        others = (Neighbour(at, 0.0) for at in range(len(self.pairs)) if at not in taken)
        return [*found, *islice(others, count - len(found))]

    def _build_index(self) -> _Search:
        texts = [check_prompt(prompt, {}, None).user_text() for prompt, _ in self.pairs]
        if self._embed is None:
            return _index_by_spelling(texts)
        return _index_by_embedding(texts, self._embed)


def _index_by_spelling(texts: list[str]) -> _Search:
    """Rank by BM25 over each word's runs of three letters, which also match its other forms."""
    import tantivy  # These two would slow `import asyncsdk`.

    from asyncsdk.schemas.source import words_of

    def padded(text: str) -> str:
        """Give each word a space on both sides, so that its edges count."""
        return f" {'  '.join(words_of(text.casefold()))} "

    builder = tantivy.SchemaBuilder()
    builder.add_text_field("text", tokenizer_name="trigrams", index_option="freq")
    builder.add_unsigned_field("position", fast=True)
    schema = builder.build()
    analyzer = tantivy.TextAnalyzerBuilder(tantivy.Tokenizer.ngram(3, 3, False)).build()
    index = tantivy.Index(schema)  # With no path, it is kept in memory.
    index.register_tokenizer("trigrams", analyzer)
    writer = index.writer(_WRITER_BYTES, num_threads=1)  # More would order ties at random.
    try:
        for position, text in enumerate(texts):
            take_turns()
            document = tantivy.Document(text=padded(text))
            document.add_unsigned("position", position)
            writer.add_document(document)
        writer.commit()
    finally:
        writer.wait_merging_threads()
    index.reload()
    searcher = index.searcher()

    def search(text: str, count: int) -> list[Neighbour]:
        terms = [
            (tantivy.Occur.Should, tantivy.Query.term_query(schema, "text", trigram, "freq"))
            for trigram in dict.fromkeys(analyzer.analyze(padded(text)))
        ]
        hits = searcher.search(tantivy.Query.boolean_query(terms), count, count=False).hits
        positions: list[Any] = searcher.fast_field_values("position", [at for _, at in hits])
        return [Neighbour(at, score) for at, (score, _) in zip(positions, hits, strict=True)]

    return search


def _index_by_embedding(texts: list[str], embed: Callable[[list[str]], Any]) -> _Search:
    """Rank by the cosine similarity of the vectors that the caller's function gives."""
    try:
        import numpy as np
    except ImportError as error:
        raise ConfigError("`embed` needs NumPy: pip install numpy.") from error
    width = 0

    def unit_vectors(batch: list[str]) -> Any:
        nonlocal width
        take_turns()
        embedded = embed(batch)
        try:
            vectors = np.asarray(embedded, np.float32)
        except (TypeError, ValueError) as error:
            raise ConfigError(f"{_BAD_VECTORS}: {error}") from error
        if not width and vectors.ndim:
            width = vectors.shape[-1]
        if vectors.shape != (len(batch), width) or not np.isfinite(vectors).all():
            raise ConfigError(
                f"{_BAD_VECTORS}. For {len(batch)} it gave the shape {vectors.shape}."
            )
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)

    size = _TEXTS_EMBEDDED_AT_ONCE
    pool = np.concatenate(
        [unit_vectors(texts[at : at + size]) for at in range(0, len(texts), size)]
    )

    def search(text: str, count: int) -> list[Neighbour]:
        similarities = pool @ unit_vectors([text])[0]
        nearest = np.argsort(-similarities, kind="stable")[:count]
        return [Neighbour(int(position), float(similarities[position])) for position in nearest]

    return search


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


def pairs_in_pool(examples: Sequence[Pair] | ExamplePool) -> Sequence[Pair]:
    """Return all the pairs of an `examples` option."""
    return examples.pairs if isinstance(examples, ExamplePool) else examples


def leaving_out(
    options: Options, prompts: Iterable[PromptInput]
) -> Callable[[PromptInput], Options]:
    """Return a function that gives each of `prompts` options in which it is not an example.

    Making it reads every prompt and example, and so blocks.
    """
    if not (examples := options.get("examples")):
        return lambda _: options
    pairs = pairs_in_pool(examples)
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
