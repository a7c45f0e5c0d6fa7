"""Reads the chunks of one completion, as deltas and then a summary."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from asyncsdk.decoding.wire import Report
from asyncsdk.engines.base import Summary
from asyncsdk.engines.remote.backoff import retrying
from asyncsdk.engines.remote.connection import Connection
from asyncsdk.errors import EngineDeadError, EngineError, RequestError
from asyncsdk.result import Delta, Logprob, Usage

_IMPOSSIBLE = -9999.0  # JSON has no minus infinity.


@contextmanager
def understood(what: str) -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise EngineError(f"The server's {what} is not vLLM's ({type(error).__name__}).") from None


class TokenTexts:
    """The text of each token id, asked for once."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._known: dict[int, str] = {}

    async def covering(self, token_ids: set[int]) -> Mapping[int, str]:
        missing = [token_id for token_id in token_ids if token_id not in self._known]
        for start in range(0, len(missing), 32):
            lookups = map(self._look_up, missing[start : start + 32])
            for outcome in await asyncio.gather(*lookups, return_exceptions=True):
                if isinstance(outcome, BaseException):
                    raise outcome
        return self._known

    async def _look_up(self, token_id: int) -> None:
        body = {"tokens": [token_id]}
        try:
            answer = await retrying(lambda: self._connection.post("../detokenize", body))
        except RequestError as error:
            raise RequestError(f"`logprobs` needs the server's /detokenize. {error}") from None
        self._known[token_id] = answer["prompt"]


class Reader:
    """`top` is how many of the likeliest tokens to list in each place."""

    def __init__(self, texts: TokenTexts, top: int) -> None:
        self.parses_reasoning = False
        self._texts = texts
        self._top = top
        self._usage: Usage | None = None
        self._last: Mapping[str, Any] | None = None

    async def delta(self, chunk: Any) -> Delta | None:
        with understood("stream"):
            if usage := chunk.get("usage"):
                cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0
                self._usage = Usage(usage["prompt_tokens"], usage["completion_tokens"], cached)
                self.parses_reasoning |= bool(usage.get("completion_tokens_details"))
            if not chunk["choices"]:
                return None
            choice = chunk["choices"][0]
            if choice.get("finish_reason"):
                self._last = choice
            message = choice.get("delta") or {}
            text = choice.get("text") or message.get("content") or ""
            reasoning = message.get("reasoning") or message.get("reasoning_content") or ""
            token_ids = tuple(choice.get("token_ids") or ())
            if not (text or reasoning or token_ids):
                return None
            self.parses_reasoning |= bool(reasoning)
            logprobs = await self._logprobs(given) if (given := choice.get("logprobs")) else None
        return Delta(text=text, reasoning=reasoning, token_ids=token_ids, logprobs=logprobs)

    def summary(self) -> Summary:
        if self._last is None or self._usage is None:
            raise EngineError("The server ended the stream without a finish reason or usage.")
        reason = self._last["finish_reason"]
        if reason == "abort":  # As it does when it shuts down.
            raise EngineDeadError("The server aborted the request.")
        if reason == "error":
            raise EngineError("The server ended the request with the reason 'error'.")
        with understood("stop reason"):
            report = Report.from_stop_reason(self._last.get("stop_reason"))
        return Summary(
            finish_reason="stop" if reason == "stop" else "length",
            usage=self._usage,
            backend=report.backend,
            closed_early=report.closed_early,
        )

    async def _logprobs(self, given: Mapping[str, Any]) -> tuple[Logprob, ...]:
        places = [
            (_id(token), logprob, self._likeliest(others))
            for token, logprob, others in _places(given)
        ]
        named = {it for chosen, _, top in places for it in (chosen, *top)}
        texts = await self._texts.covering(named)
        return tuple(
            Logprob(
                chosen, texts[chosen], logprob, tuple(Logprob(it, texts[it], top[it]) for it in top)
            )
            for chosen, logprob, top in places
        )

    def _likeliest(self, others: Mapping[str, float]) -> dict[int, float]:
        best = sorted(others, key=lambda token: -others[token])[: self._top]
        return {_id(token): others[token] for token in best if others[token] > _IMPOSSIBLE}


def _places(given: Mapping[str, Any]) -> Iterator[tuple[str, float, Mapping[str, float]]]:
    """Chat and plain completions each have a layout of their own."""
    if "content" not in given:
        yield from zip(given["tokens"], given["token_logprobs"], given["top_logprobs"], strict=True)
    for place in given.get("content") or ():
        others = {it["token"]: it["logprob"] for it in place.get("top_logprobs") or ()}
        yield place["token"], place["logprob"], others


def _id(token: str) -> int:
    return int(token.removeprefix("token_id:"))
