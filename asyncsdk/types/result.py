"""What comes back from a call."""

import math
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from pydantic_core import to_jsonable_python

from asyncsdk.display import evidence_html, panel_html
from asyncsdk.types.events import FinishReason, Logprob, Usage
from asyncsdk.types.messages import Message

T_co = TypeVar("T_co", covariant=True)


@dataclass(frozen=True, slots=True)
class Evidence:
    """What speaks for one field of an answer.

    Attributes:
        probability: How likely the model was to write this value, among those that the schema
            allows. It ranks fields well, but it is not the chance of being right.
        span: For a `Quote`, its start and end in the source, in characters. Otherwise `None`.
    """

    probability: float
    span: tuple[int, int] | None = None


@dataclass(frozen=True, slots=True)
class Rendering:
    """A prompt as the model is given it: its `text`, and the number of its `tokens`."""

    text: str
    tokens: int
    dropped_messages: int = 0


@dataclass(frozen=True, kw_only=True)
class Result(Generic[T_co]):
    """A finished answer.

    Attributes:
        value: The validated value. Without a schema, it is the text.
        text: What the model wrote as its answer.
        reasoning: What a reasoning model wrote before its answer.
        finish_reason: `"length"` if plain text reached `max_tokens`, and otherwise `"stop"`.
        usage: The token counts of all attempts together.
        backend: The backend that enforced the schema.
        attempts: One more than the number of retries that were needed.
        closed_early: Whether `on_limit="close"` had to end the value early.
        logprobs: An entry for each token, if the `logprobs` option was set.
        request_id: The id of the last attempt's request, as logs and traces give it.
        first_token_seconds: From the start of the call to the last attempt's first token.
        total_seconds: From the start of the call to the end of validation.
        evidence: With the `evidence` option, an `Evidence` for each leaf of the value, under its
            JSON pointer. The pointer of a bare value is `""`.
        probabilities: For a classification, each label's share.
        source: The text that the spans of `evidence` count in, if the schema has a `Quote`.
        messages: From `step` and `run`, the whole conversation, with this answer last.
        dropped_messages: How many of the oldest messages `on_overflow="trim"` left out.
    """

    value: T_co
    text: str
    reasoning: str | None = None
    finish_reason: FinishReason = "stop"
    usage: Usage = Usage()
    backend: str | None = None
    attempts: int = 1
    closed_early: bool = False
    logprobs: tuple[Logprob, ...] | None = None
    request_id: str = ""
    first_token_seconds: float = 0.0
    total_seconds: float = 0.0
    evidence: Mapping[str, Evidence] = field(default_factory=dict, hash=False)
    probabilities: Mapping[Any, float] = field(default_factory=dict, hash=False)
    source: str | None = field(default=None, repr=False)
    messages: list[Message] = field(default_factory=list, hash=False, repr=False)
    dropped_messages: int = 0

    @property
    def probability(self) -> float | None:
        """With `evidence`, one figure for the whole value, its nulls included."""
        if not self.evidence:
            return None
        return math.prod(each.probability for each in self.evidence.values())

    def _repr_html_(self) -> str:
        facts = [
            f"{self.usage.prompt_tokens} + {self.usage.completion_tokens} tokens",
            f"{self.total_seconds:.2f} s",
            self.backend,
            self.attempts > 1 and f"{self.attempts} attempts",
            self.closed_early and "closed early",
            self.finish_reason == "length" and "cut off at max_tokens",
        ]
        try:
            data = to_jsonable_python(self.value, by_alias=True, fallback=repr)
        except ValueError:
            data = self.text
        note = " · ".join(fact for fact in facts if fact)
        panel = panel_html(data, note, self.reasoning or "")
        fields = {name: (each.probability, each.span) for name, each in self.evidence.items()}
        return panel + evidence_html(self.source or "", fields) if fields else panel


Check = Callable[[Result[Any]], Awaitable[None]]
"""A further validation of a result. It raises `InvalidOutputError`."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Stats:
    """A client's figures.

    Attributes:
        in_flight: The unfinished requests, including those that are queued.
        queued: The requests that wait for their turn, or for their schema to compile.
        cache_hits: How often a compiled schema was reused.
        cache_misses: How often a schema had to be compiled.
        cache_size: How many compiled schemas are kept.
        prompt_tokens: The tokens of this client's prompts so far.
        completion_tokens: The tokens that were written for it so far.
    """

    in_flight: int = 0
    queued: int = 0
    cache_hits: int = 0
    cache_misses: int = 0
    cache_size: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
