"""Turns the chunks of a server's stream into deltas and a summary."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from asyncsdk.engines.remote.connection import Connection
from asyncsdk.engines.remote.failures import retrying
from asyncsdk.engines.rules import summarise
from asyncsdk.errors import EngineDeadError, EngineError, RequestError
from asyncsdk.protocol.hook import Enforcement
from asyncsdk.types import Delta, Logprob, Summary, ToolCallPiece, Usage

_IMPOSSIBLE = -9999.0  # vLLM sends this for minus infinity, which JSON lacks.
_LOOKUPS_AT_ONCE = 32


@contextmanager
def parsing(what: str) -> Iterator[None]:
    """Report an answer of an unexpected shape as an `EngineError`."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise EngineError(f"The server's {what} is not vLLM's ({type(error).__name__}).") from None


class TokenTexts:
    """Asks the server for the text of token ids, and caches the answers."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._known: dict[int, str] = {}

    async def covering(self, token_ids: set[int]) -> Mapping[int, str]:
        """Return a mapping that has the text of at least these ids."""
        missing = [token_id for token_id in token_ids if token_id not in self._known]
        for start in range(0, len(missing), _LOOKUPS_AT_ONCE):
            lookups = map(self._look_up, missing[start : start + _LOOKUPS_AT_ONCE])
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


class ChunkReader:
    """Reads one completion. `top` is how many of the likeliest tokens to list at each position."""

    def __init__(self, texts: TokenTexts, top: int) -> None:
        self.parses_reasoning = False
        self._texts = texts
        self._top = top
        self._usage: Usage | None = None
        self._final_choice: Mapping[str, Any] | None = None

    async def delta(self, chunk: Any) -> Delta | None:
        with parsing("stream"):
            if usage := chunk.get("usage"):
                cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0
                self._usage = Usage(usage["prompt_tokens"], usage["completion_tokens"], cached)
                self.parses_reasoning |= bool(usage.get("completion_tokens_details"))
            if not chunk["choices"]:
                return None
            choice = chunk["choices"][0]
            if choice.get("finish_reason"):
                self._final_choice = choice
            message = choice.get("delta") or {}
            text = choice.get("text") or message.get("content") or ""
            reasoning = message.get("reasoning") or message.get("reasoning_content") or ""
            token_ids = tuple(choice.get("token_ids") or ())
            pieces = tuple(
                ToolCallPiece(
                    call["index"], call["function"].get("name"), call["function"]["arguments"]
                )
                for call in message.get("tool_calls") or ()
            )
            if not (text or reasoning or token_ids or pieces):
                return None
            self.parses_reasoning |= bool(reasoning)
            logprobs = await self._logprobs(given) if (given := choice.get("logprobs")) else None
        return Delta(
            text=text,
            reasoning=reasoning,
            token_ids=token_ids,
            logprobs=logprobs,
            tool_call_pieces=pieces,
        )

    def summary(self) -> Summary:
        if self._final_choice is None or self._usage is None:
            raise EngineError("The server ended the stream without a finish reason or usage.")
        reason = self._final_choice["finish_reason"]
        if reason == "abort":  # The server does this when it shuts down.
            raise EngineDeadError("The server aborted the request.")
        with parsing("stop reason"):
            enforcement = Enforcement.from_stop_reason(self._final_choice.get("stop_reason"))
            return summarise(reason, enforcement, self._usage)

    async def _logprobs(self, given: Mapping[str, Any]) -> tuple[Logprob, ...]:
        positions = [
            (token_id_of(token), logprob, self._likeliest(others))
            for token, logprob, others in positions_in(given)
        ]
        token_ids = {token_id for chosen, _, top in positions for token_id in (chosen, *top)}
        texts = await self._texts.covering(token_ids)

        def entry(token_id: int, logprob: float, top: tuple[Logprob, ...] = ()) -> Logprob:
            return Logprob(token_id, texts[token_id], logprob, top)

        return tuple(
            entry(chosen, logprob, tuple(entry(*other) for other in top.items()))
            for chosen, logprob, top in positions
        )

    def _likeliest(self, others: Mapping[str, float]) -> dict[int, float]:
        best = sorted(others, key=lambda token: -others[token])[: self._top]
        return {token_id_of(token): others[token] for token in best if others[token] > _IMPOSSIBLE}


def positions_in(given: Mapping[str, Any]) -> Iterator[tuple[str, float, Mapping[str, float]]]:
    """Yield each token with its logprob and alternatives, from either route's layout."""
    if "content" not in given:
        yield from zip(given["tokens"], given["token_logprobs"], given["top_logprobs"], strict=True)
    for position in given.get("content") or ():
        others = {other["token"]: other["logprob"] for other in position.get("top_logprobs") or ()}
        yield position["token"], position["logprob"], others


def token_id_of(token: str) -> int:
    return int(token.removeprefix("token_id:"))
