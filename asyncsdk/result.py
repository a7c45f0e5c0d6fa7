"""What comes back from a call."""

from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

from pydantic_core import to_jsonable_python

from asyncsdk._html import panel_html

T_co = TypeVar("T_co", covariant=True)

FinishReason = Literal["stop", "length"]


@dataclass(frozen=True, slots=True)
class Usage:
    """Token counts. `cached_tokens` is the part of the prompt that the prefix cache held."""

    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.prompt_tokens + other.prompt_tokens,
            self.completion_tokens + other.completion_tokens,
            self.cached_tokens + other.cached_tokens,
        )


@dataclass(frozen=True, slots=True)
class Logprob:
    """One token's log-probability. `top` holds the likeliest tokens in its place, best first."""

    token_id: int
    token: str
    logprob: float
    top: tuple["Logprob", ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Delta:
    """What the model wrote in one step: part of the answer, of its thinking, or of both."""

    text: str = ""
    reasoning: str = ""
    token_ids: tuple[int, ...] = ()
    logprobs: tuple[Logprob, ...] | None = None


@dataclass(frozen=True, kw_only=True)
class Result(Generic[T_co]):
    """A finished answer. `value` has passed validation; without a schema it is the text."""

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
        return panel_html(data, " · ".join(fact for fact in facts if fact), self.reasoning or "")


@dataclass(frozen=True, slots=True, kw_only=True)
class Stats:
    """A client's figures. `in_flight` counts every unfinished request, `queued` ones too."""

    in_flight: int = 0
    queued: int = 0
    cache_hits: int = 0
    cache_misses: int = 0
    cache_size: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
