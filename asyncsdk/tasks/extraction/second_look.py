"""Drops the false names from what `extract` has found, if the examples show that there are many.

The model first lists the names in the examples' own texts. Those that the labels lack are its
typical mistakes. Each name that it found is then compared with those, and with the true names.
"""

import json
import math
import random
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean, pstdev
from typing import Any, Self

from asyncsdk.calls.prompt import check_prompt
from asyncsdk.errors import ConfigError
from asyncsdk.schemas.answers import shown_answer
from asyncsdk.schemas.constraint import resolve
from asyncsdk.schemas.forms import Choice
from asyncsdk.schemas.json import dumps
from asyncsdk.support.threads import offload
from asyncsdk.tasks.examples import pairs_in_pool
from asyncsdk.types import Message, Options, Pair, Result

_MOST_EXAMPLES = 8
_FEWEST_NAMES, _MOST_NAMES = 4, 16  # Of the true ones, and of the false ones.
_GOOD_PRECISION = 0.75
_STRICTNESS = 2 / 3  # Most names are false, so the line is nearer the true ones than halfway.
_LEAST_SHARE = 1e-9
_ROUNDING = 1e-9
_FOR_JUDGING_TOO = (
    *("system", "special_tokens", "evidence", "timeout", "priority", "cache_salt"),
    *("raw", "lora", "concurrency", "checkpoint", "progress"),
)
_LIST_STARTS = ('["', "[]")  # The answers for a true name and for a false one.
_KNOWN_KINDS = {
    "Lisbon": "city",
    "Marie Curie": "scientist",
    "Moby-Dick": "novel",
    "Toyota": "company",
}
_FIRST_TOKEN = {"max_tokens": 1, "logprobs": 20, "temperature": 0, "thinking": False}
_NO_TASK = dict.fromkeys(("system", "evidence", "stop"))  # Unsets the client's defaults too.

Messages = list[Message]
Answers = list[Result[Any] | None]
"""One for each conversation. A failed answer is `None`."""
Ask = Callable[[Sequence[Messages], object, Mapping[str, Any]], Awaitable[Answers]]
"""Takes conversations, a schema and options, and asks the model."""
ScoreByName = dict[str, float]
Vector = Mapping[int, float]


def examples_for(options: Options, is_wanted: object, can_score: bool) -> Sequence[Pair]:
    """Return the examples that a second look may learn from, or none if it must not be taken."""
    if not isinstance(is_wanted, bool | None):
        raise ConfigError(f"`second_look` must be True or False (got {is_wanted!r}).")
    examples = options.get("examples") or ()
    is_possible = examples and can_score and "lora" not in options
    if is_wanted and not is_possible:
        raise ConfigError("`second_look` needs `examples`, no `lora`, and an engine that scores.")
    if is_wanted is False or not is_possible:
        return ()
    return pairs_in_pool(examples)


@dataclass(frozen=True)
class SecondLook:
    """Judges names by the `true` ones of the examples, and the `false` ones found there."""

    ask: Ask
    options: Mapping[str, Any]
    true: list[str]
    false: list[str]

    @classmethod
    async def if_needed(
        cls, ask: Ask, pairs: Sequence[Pair], schema: object, options: Mapping[str, Any]
    ) -> Self | None:
        """Return `None` if the model is mostly right about the examples, or they are too few."""
        constraint = await resolve(schema)
        examples = [
            (check_prompt(prompt, {}, None).user_text(), shown_answer(constraint, value, None))
            for prompt, value in pairs[:_MOST_EXAMPLES]
        ]
        labels = [json.loads(answer) for _, answer in examples]
        true = list(dict.fromkeys(name for label in labels for name in label))
        if len(examples) < 2 or len(true) < _FEWEST_NAMES:
            return None

        async def listed(conversations: list[Messages]) -> list[str]:
            results = await ask(conversations, schema, options)
            return [
                name for each in results if each for name in dict.fromkeys(json.loads(each.text))
            ]

        # Each example's text is asked about with the other examples shown.
        found = await listed(
            [_turns([x for x in examples if x[0] != text], text) for text, _ in examples]
        )
        if sum(name in true for name in found) >= _GOOD_PRECISION * len(found):
            return None
        # With no examples shown, the model makes more mistakes to learn from.
        found += await listed([_turns([], text) for text, _ in examples])
        false = [name for name in dict.fromkeys(found) if name not in true]
        if len(false) < _FEWEST_NAMES:
            return None
        return cls(ask, _judging_options(options), true[:_MOST_NAMES], false[:_MOST_NAMES])

    async def likely(self, names: Sequence[str]) -> set[str]:
        """Return the names that look more like the true ones than like the false ones.

        There are two signs of equal weight: whether the model would list a name by itself, and
        whether it takes it for the same kind of thing. A small model errs differently in each.
        """
        names = list(dict.fromkeys([*self.true, *self.false, *names]))
        kinds = await self._kinds(names)
        likeness = await offload(partial(_likeness, kinds, self.true))
        by_kind = _margins(likeness, self.true, self.false)
        # Half of the known names are shown, and the other half say where the line is.
        even, odd = (self.true[::2], self.false[::2]), (self.true[1::2], self.false[1::2])
        by_even = _margins(await self._log_odds(names, *even), *odd)
        by_odd = _margins(await self._log_odds(names, *odd), *even)
        return set(self.true) | {
            name for name in names if by_kind[name] + (by_even[name] + by_odd[name]) / 2 >= 0
        }

    async def _log_odds(self, names: list[str], true: list[str], false: list[str]) -> ScoreByName:
        """How likely the model is to list each name, in a text that holds nothing else."""
        shown = [(name, dumps([name] if name in true else [])) for name in (*true, *false)]
        random.Random(0).shuffle(shown)
        conversations = [_turns(shown, name) for name in names]
        results = await self.ask(conversations, Choice(_LIST_STARTS), self.options)

        def log_odds(result: Result[Any] | None) -> float:
            shares = result.probabilities if result else {}
            yes, no = (math.log(shares.get(x) or _LEAST_SHARE) for x in _LIST_STARTS)
            return yes - no

        return dict(zip(names, map(log_odds, results), strict=True))

    async def _kinds(self, names: list[str]) -> dict[str, Vector]:
        """The words that the model would call each name by, as a unit vector over their tokens."""
        question = 'What kind of thing is "{}"? Answer with one word.'.format
        shown = [(question(name), kind) for name, kind in _KNOWN_KINDS.items()]
        conversations = [_turns(shown, question(name)) for name in names]
        results = await self.ask(conversations, None, {**self.options, **_NO_TASK, **_FIRST_TOKEN})

        def vector(result: Result[Any] | None) -> Vector:
            top = result.logprobs[0].top if result and result.logprobs else ()
            total = sum(math.exp(each.logprob) for each in top)
            return {each.token_id: math.sqrt(math.exp(each.logprob) / total) for each in top}

        return dict(zip(names, map(vector, results), strict=True))


def _likeness(vectors: Mapping[str, Vector], true: Collection[str]) -> ScoreByName:
    """How much more like the true names each name is than like all names, itself left out."""

    def mean_similarity(group: Collection[str]) -> ScoreByName:
        total: Counter[int] = Counter()
        for name in group:
            total.update(vectors[name])
        return {
            name: sum(x * (total[token] - x * (name in group)) for token, x in vector.items())
            / (len(group) - (name in group))
            for name, vector in vectors.items()
        }

    to_true, to_all = mean_similarity(true), mean_similarity(vectors)
    return {name: to_true[name] - to_all[name] for name in vectors}


def _margins(scores: ScoreByName, true: Sequence[str], false: Sequence[str]) -> ScoreByName:
    """How far above the line each score is, in standard deviations of the known names' scores."""
    high, low = (fmean(scores[name] for name in known) for known in (true, false))
    if high <= low + _ROUNDING:  # The scores say nothing.
        return dict.fromkeys(scores, 0.0)
    line = low + _STRICTNESS * (high - low)
    spread = pstdev(scores[name] for name in (*true, *false))
    return {name: (score - line) / spread for name, score in scores.items()}


def _judging_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out those options of `extract` that act on how its lists are written."""
    kept = {name: options[name] for name in _FOR_JUDGING_TOO if name in options}
    if arguments := (options.get("extra") or {}).get("chat_template_kwargs"):
        kept["extra"] = {"chat_template_kwargs": arguments}
    return kept


def _turns(examples: Sequence[tuple[str, str]], text: str) -> Messages:
    turns: Messages = []
    for prompt, answer in examples:
        turns += [{"role": "user", "content": prompt}, {"role": "assistant", "content": answer}]
    return [*turns, {"role": "user", "content": text}]
