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
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from cachetools import FIFOCache

from asyncsdk.engines.prompt_rules import too_long
from asyncsdk.engines.rules import template_arguments
from asyncsdk.errors import EngineError
from asyncsdk.support.fingerprints import short_digest
from asyncsdk.types import Delta, Request, Summary, Usage

NEGLIGIBLE_SHARE = 0.01
"""A label that cannot reach this much of the winner's share is not read to its end."""
_MAX_NAMED_TOKENS = 128  # vLLM's limit for `logprob_token_ids`.
_REQUESTS_AT_ONCE = 8
_MAX_CACHED_LABELS = 20_000
_MAX_CACHED_BIASES = 256
_MEANT_PROBABILITY = 0.1
_MOST_CORRECTED_LABELS = 200  # A corrected label is seldom negligible, so nearly all are read.
_LEAST_PROBABILITY = 1e-30

TokenIds = tuple[int, ...]


class Reading(NamedTuple):
    """The answer to one request: each token written, with the named tokens' log-probabilities."""

    steps: list[tuple[int, Mapping[int, float]]]
    cached_tokens: int


Read = Callable[[list[int], dict[str, Any]], Awaitable[Reading]]
"""Generates from a prompt's tokens, with these of vLLM's sampling parameters."""


@dataclass
class _Bias:
    measuring: asyncio.Lock = field(default_factory=asyncio.Lock)
    priors: Mapping[str, float] | None = None


class LabelScorer:
    """Scores labels for one engine. `encode` tokenizes a label, and `tokenize` a prompt."""

    def __init__(
        self,
        encode: Callable[[str], Awaitable[Sequence[int]]],
        tokenize: Callable[[Request], Awaitable[list[int]]],
    ) -> None:
        self._encode, self._tokenize = encode, tokenize
        self._tokens: FIFOCache[str, TokenIds] = FIFOCache(_MAX_CACHED_LABELS)
        self._biases: FIFOCache[bytes, _Bias] = FIFOCache(_MAX_CACHED_BIASES)

    async def answer(
        self, request: Request, prompt: list[int], context_length: int | None, read: Read
    ) -> tuple[Delta, Summary]:
        """Return the likeliest label as the text, and a summary with every label's share."""
        assert request.labels is not None
        tokens = {label: await self._tokens_of(label) for label in request.labels}
        size = len(prompt) + max(map(len, tokens.values()))
        if context_length is not None and size >= context_length:
            raise too_long(size, context_length, f"{size:,} tokens, with the longest label")
        tree = _LabelTree(tokens, request.labels)
        readings = await tree.explore(prompt, read)
        # A model that is about to write one of the labels means it, even one such as "neutral".
        is_guessing = sum(map(math.exp, tree.scores().values())) < _MEANT_PROBABILITY
        if is_guessing and request.blanks and 1 < len(tokens) <= _MOST_CORRECTED_LABELS:
            tree.priors = await self._against_bias(request, tokens, read)
            readings += await tree.explore(prompt, read)
        shares = tree.shares()
        written = sum(len(reading.steps) for reading in readings)
        usage = Usage(len(prompt), written, readings[0].cached_tokens)
        winner = max(shares, key=shares.__getitem__)
        return Delta(text=winner), Summary(finish_reason="stop", usage=usage, shares=shares)

    async def _against_bias(
        self, request: Request, tokens: Mapping[str, TokenIds], read: Read
    ) -> Mapping[str, float]:
        """Return log-weights that make the labels equally likely after texts that say nothing.

        The method is contextual calibration (Zhao et al., arXiv:2102.09690).
        """
        task = (request.blanks, tokens, template_arguments(request.options))
        bias = self._biases.setdefault(short_digest(repr(task)), _Bias())
        async with bias.measuring:  # If the call that measures is cancelled, the next one does.
            if bias.priors is None:
                priors = dict.fromkeys(tokens, 0.0)
                for blank in request.blanks:
                    tree = _LabelTree(tokens, dict.fromkeys(tokens, 0.0))
                    prompt = await self._tokenize(replace(request, prompt=blank))
                    await tree.explore(prompt, read, to_the_end=True)
                    for label, score in tree.scores().items():
                        priors[label] -= score / len(request.blanks)
                bias.priors = priors
        return bias.priors

    async def _tokens_of(self, label: str) -> TokenIds:
        if (tokens := self._tokens.get(label)) is None:
            tokens = self._tokens[label] = tuple(await self._encode(label))
        return tokens


class _LabelTree:
    """The labels' tokens, and what is known of their probabilities. A node is a run of tokens."""

    def __init__(self, tokens: Mapping[str, TokenIds], priors: Mapping[str, float]) -> None:
        self._tokens = tokens
        self.priors = priors
        self._unread: defaultdict[TokenIds, set[int]] = defaultdict(set)
        """The branches of each node whose probabilities are not known yet."""
        self._logprobs: defaultdict[TokenIds, dict[int, float]] = defaultdict(dict)
        for path in tokens.values():
            for depth, token in enumerate(path):
                self._unread[path[:depth]].add(token)

    async def explore(
        self, prompt: list[int], read: Read, *, to_the_end: bool = False
    ) -> list[Reading]:
        """Read each label that may still matter, or with `to_the_end` every one."""
        readings: list[Reading] = []

        async def follow(label: str) -> None:
            node, sampling = self._request_for(label)
            readings.append(reading := await read([*prompt, *node], sampling))
            self._record(node, sampling["logprob_token_ids"], reading)

        while labels := self._worth_exploring(to_the_end):
            try:
                async with asyncio.TaskGroup() as group:
                    for label in labels:
                        group.create_task(follow(label))
            except ExceptionGroup as failures:
                raise failures.exceptions[0] from None
        return readings

    def scores(self) -> dict[str, float]:
        """Return the log-weight of each label that has been read to its end."""
        progress = {label: self._progress(label) for label in self._tokens}
        return {label: score for label, (score, node) in progress.items() if node is None}

    def _worth_exploring(self, to_the_end: bool) -> list[str]:
        """Return the most promising unfinished labels, one for each node at which some wait."""
        progress = {label: self._progress(label) for label in self._tokens}
        finished = [score for score, node in progress.values() if node is None]
        least = max(finished, default=-math.inf) + math.log(NEGLIGIBLE_SHARE)
        chosen: dict[TokenIds, str] = {}
        for label, (bound, node) in sorted(progress.items(), key=lambda item: -item[1][0]):
            if node is not None and (to_the_end or bound > least):
                chosen.setdefault(node, label)
        # Until one label is finished, nothing shows which others can be skipped.
        return list(chosen.values())[: _REQUESTS_AT_ONCE if finished else 1]

    def _request_for(self, label: str) -> tuple[TokenIds, dict[str, Any]]:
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

    def _record(self, node: TokenIds, named: list[int], reading: Reading) -> None:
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

    def _nodes(self, label: str) -> list[TokenIds]:
        path = self._tokens[label]
        return [path[:depth] for depth in range(len(path) + 1)]

    def _progress(self, label: str) -> tuple[float, TokenIds | None]:
        """Return a label's score and `None`, or else a bound on it and the node that is unread."""
        path, score = self._tokens[label], self.priors[label]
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
