"""Two indexes that find the texts most like a query: by spelling, and by embedding."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import tantivy

from asyncsdk.errors import ConfigError
from asyncsdk.schemas.source import words_of
from asyncsdk.support.threads import take_turns
from asyncsdk.types import Neighbour

_WRITER_BYTES = 200_000_000
_TEXTS_EMBEDDED_AT_ONCE = 256


class Index(Protocol):
    def search(self, text: str, count: int) -> list[Neighbour]:
        """Return up to `count` texts, the nearest first. This blocks."""


class LexicalIndex:
    """BM25 over each word's runs of three letters, which also match other forms of the word."""

    def __init__(self, texts: Sequence[str]) -> None:
        builder = tantivy.SchemaBuilder()
        builder.add_text_field("text", tokenizer_name="trigrams", index_option="freq")
        builder.add_unsigned_field("position", fast=True)
        self._schema = builder.build()
        self._analyzer = tantivy.TextAnalyzerBuilder(tantivy.Tokenizer.ngram(3, 3, False)).build()
        index = tantivy.Index(self._schema)  # With no path, it is kept in memory.
        index.register_tokenizer("trigrams", self._analyzer)
        writer = index.writer(_WRITER_BYTES, num_threads=1)  # More would order ties at random.
        try:
            for position, text in enumerate(texts):
                take_turns()
                document = tantivy.Document(text=_padded_words(text))
                document.add_unsigned("position", position)
                writer.add_document(document)
            writer.commit()
        finally:
            writer.wait_merging_threads()
        index.reload()
        self._searcher = index.searcher()

    def search(self, text: str, count: int) -> list[Neighbour]:
        terms = [
            (tantivy.Occur.Should, tantivy.Query.term_query(self._schema, "text", trigram, "freq"))
            for trigram in dict.fromkeys(self._analyzer.analyze(_padded_words(text)))
        ]
        hits = self._searcher.search(tantivy.Query.boolean_query(terms), count, count=False).hits
        positions: list[Any] = self._searcher.fast_field_values("position", [at for _, at in hits])
        return [Neighbour(at, score) for at, (score, _) in zip(positions, hits, strict=True)]


class EmbeddingIndex:
    """Cosine similarity between the vectors that the caller's function gives."""

    def __init__(self, texts: Sequence[str], embed: Callable[[list[str]], Any]) -> None:
        try:
            import numpy
        except ImportError as error:
            raise ConfigError("`embed` needs NumPy: pip install numpy.") from error
        self._numpy = numpy
        self._embed = embed
        self._width: int | None = None
        size = _TEXTS_EMBEDDED_AT_ONCE
        batches = (list(texts[start : start + size]) for start in range(0, len(texts), size))
        self._vectors = numpy.concatenate([self._unit_vectors(batch) for batch in batches])

    def search(self, text: str, count: int) -> list[Neighbour]:
        similarities = self._vectors @ self._unit_vectors([text])[0]
        nearest = self._numpy.argsort(-similarities, kind="stable")[:count]
        return [Neighbour(int(position), float(similarities[position])) for position in nearest]

    def _unit_vectors(self, texts: list[str]) -> Any:
        take_turns()
        numpy, embedded = self._numpy, self._embed(texts)
        problem = (
            "`embed` must return one vector of finite numbers for each text, all of one length"
        )
        try:
            vectors = numpy.asarray(embedded, numpy.float32)
        except (TypeError, ValueError) as error:
            raise ConfigError(f"{problem}: {error}") from error
        self._width = self._width or (vectors.shape[-1] if vectors.ndim else 0)
        if vectors.shape != (len(texts), self._width) or not numpy.isfinite(vectors).all():
            raise ConfigError(f"{problem}. For {len(texts)} it gave the shape {vectors.shape}.")
        return vectors / numpy.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)


def _padded_words(text: str) -> str:
    """Give each word a space on both sides, so that its edges count."""
    return f" {'  '.join(words_of(text.casefold()))} "
