"""Finds how likely the model is to answer with each of several labels, as whole texts.

A mask cannot tell: once it has allowed a first token, it makes the label's other tokens certain.
So the labels' tokens form a tree, and unmasked requests read the model's probability for each
branch. vLLM reports those before it applies `allowed_token_ids`, which lets one request follow a
whole label. The prefix cache holds the prompt meanwhile.
"""

import asyncio
import math
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, NamedTuple

from asyncsdk.engines.prompt_rules import too_long
from asyncsdk.errors import EngineError
from asyncsdk.types import Delta, Summary, Usage

NEGLIGIBLE_SHARE = 0.01
"""A label that cannot reach this much of the winner's share is not read to its end."""
_MAX_NAMED_TOKENS = 128  # vLLM's limit for `logprob_token_ids`.
_REQUESTS_AT_ONCE = 8
_MAX_CACHED_LABELS = 20_000
_LEAST_PROBABILITY = 1e-30

Tokens = tuple[int, ...]


class Reading(NamedTuple):
    """The answer to one request: each token written, with the named tokens' log-probabilities."""

    steps: list[tuple[int, Mapping[int, float]]]
    cached_tokens: int


Read = Callable[[list[int], dict[str, Any]], Awaitable[Reading]]
"""Generates from a prompt's tokens, with these of vLLM's sampling parameters."""


class LabelScorer:
    """Scores labels for one engine. `encode` tokenizes a label, and its answers are cached."""

    def __init__(self, encode: Callable[[str], Awaitable[Sequence[int]]]) -> None:
        self._encode = encode
        self._tokens: dict[str, Tokens] = {}

    async def answer(
        self, priors: Mapping[str, float], prompt: list[int], context_length: int | None, read: Read
    ) -> tuple[Delta, Summary]:
        """Return the likeliest label as the text, and a summary with every label's share."""
        tokens = {label: await self._tokens_of(label) for label in priors}
        size = len(prompt) + max(map(len, tokens.values()))
        if context_length is not None and size >= context_length:
            raise too_long(size, "tokens, with the longest label", context_length)
        tree = _LabelTree(tokens, priors)
        readings: list[Reading] = []

        async def explore(label: str) -> None:
            node, sampling = tree.request_for(label)
            readings.append(reading := await read([*prompt, *node], sampling))
            tree.record(node, sampling["logprob_token_ids"], reading)

        while labels := tree.worth_exploring():
            try:
                async with asyncio.TaskGroup() as group:
                    for label in labels:
                        group.create_task(explore(label))
            except ExceptionGroup as failures:
                raise failures.exceptions[0] from None
        shares = tree.shares()
        written = sum(len(reading.steps) for reading in readings)
        usage = Usage(len(prompt), written, readings[0].cached_tokens)
        winner = max(shares, key=shares.__getitem__)
        return Delta(text=winner), Summary(finish_reason="stop", usage=usage, shares=shares)

    async def _tokens_of(self, label: str) -> Tokens:
        if (tokens := self._tokens.get(label)) is None:
            tokens = tuple(await self._encode(label))
            if len(self._tokens) >= _MAX_CACHED_LABELS:
                self._tokens.clear()
            self._tokens[label] = tokens
        return tokens


class _LabelTree:
    """The labels' tokens, and what is known of their probabilities. A node is a run of tokens."""

    def __init__(self, tokens: Mapping[str, Tokens], priors: Mapping[str, float]) -> None:
        self._tokens = tokens
        self._priors = priors
        self._unread: defaultdict[Tokens, set[int]] = defaultdict(set)
        """The branches of each node whose probabilities are not known yet."""
        self._logprobs: defaultdict[Tokens, dict[int, float]] = defaultdict(dict)
        for path in tokens.values():
            for depth, token in enumerate(path):
                self._unread[path[:depth]].add(token)

    def worth_exploring(self) -> list[str]:
        """Return the most promising unfinished labels, one for each node at which some wait."""
        progress = {label: self._progress(label) for label in self._tokens}
        finished = [score for score, node in progress.values() if node is None]
        least = max(finished, default=-math.inf) + math.log(NEGLIGIBLE_SHARE)
        chosen: dict[Tokens, str] = {}
        for label, (bound, node) in sorted(progress.items(), key=lambda item: -item[1][0]):
            if node is not None and bound > least:
                chosen.setdefault(node, label)
        # Until one label is finished, nothing shows which others can be skipped.
        return list(chosen.values())[: _REQUESTS_AT_ONCE if finished else 1]

    def request_for(self, label: str) -> tuple[Tokens, dict[str, Any]]:
        """Return the node to start from, and the parameters that read the rest of the label."""
        nodes = [node for node in self._nodes(label) if self._unread[node]]
        start, last = nodes[0], nodes[-1]
        unread = dict.fromkeys(token for node in nodes for token in sorted(self._unread[node]))
        named = list(unread)[:_MAX_NAMED_TOKENS]
        return start, {
            "max_tokens": len(last) - len(start) + 1,
            "temperature": 0,
            "repetition_penalty": 1,
            "ignore_eos": True,
            "allowed_token_ids": sorted(set(last[len(start) :] or named[:1])),
            "logprob_token_ids": named,
        }

    def record(self, node: Tokens, named: list[int], reading: Reading) -> None:
        if not reading.steps or not reading.steps[0][1].keys() >= set(named):
            raise EngineError("The engine did not report the probabilities of the labels' tokens.")
        for written, logprobs in reading.steps:  # Past a wrong turn, no node has a branch.
            for token in self._unread[node].intersection(logprobs):
                self._unread[node].remove(token)
                self._logprobs[node][token] = logprobs[token]
            node = (*node, written)

    def shares(self) -> dict[str, float]:
        """Normalise the scores. Unfinished labels split what is known of their node equally."""
        progress = {label: self._progress(label) for label in self._tokens}
        waiting = Counter(node for _, node in progress.values())
        best = max(score for score, _ in progress.values())
        weights = {
            label: math.exp(score - best) / (1 if node is None else waiting[node])
            for label, (score, node) in progress.items()
        }
        total = sum(weights.values())
        return {label: weight / total for label, weight in weights.items()}

    def _nodes(self, label: str) -> list[Tokens]:
        path = self._tokens[label]
        return [path[:depth] for depth in range(len(path) + 1)]

    def _progress(self, label: str) -> tuple[float, Tokens | None]:
        """Return a label's score and `None`, or else a bound on it and the node that is unread."""
        path, score = self._tokens[label], self._priors[label]
        for depth, node in enumerate(self._nodes(label)):
            if self._unread[node]:
                return score, node
            logprobs = self._logprobs[node]
            if depth < len(path):
                score += max(logprobs[path[depth]], math.log(_LEAST_PROBABILITY))
            else:  # A label that starts longer ones keeps what does not go on to them.
                rest = 1 - sum(map(math.exp, logprobs.values()))
                score += math.log(max(rest, _LEAST_PROBABILITY))
        return score, None
