"""Drops the false names from what `extract` has found, if the examples show that there are many.

The model first lists the names in the examples' own texts. Those that the labels lack are its
typical mistakes. With them and the true names as examples, it then judges each name by itself.
"""

import json
import math
import random
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, pstdev
from typing import Any, NamedTuple, Self

from asyncsdk.calls.prompt import check_prompt
from asyncsdk.errors import ConfigError
from asyncsdk.schemas.answers import shown_answer
from asyncsdk.schemas.constraint import Constraint
from asyncsdk.schemas.forms import Choice
from asyncsdk.schemas.json import dumps
from asyncsdk.types import ExamplePool, Message, Options, Pair, Result

_MOST_EXAMPLES = 8
_FEWEST_NAMES, _MOST_NAMES = 4, 16  # Of the true ones, and of the false ones.
_GOOD_PRECISION = 0.75
_STRICTNESS = 2 / 3  # Most names are false, so the line is nearer the true ones than halfway.
_LEAST_SHARE = 1e-9
_FOR_LABELS_TOO = (
    *("system", "special_tokens", "evidence", "timeout", "priority", "cache_salt"),
    *("concurrency", "checkpoint", "progress"),
)

Conversation = list[Message]
Answers = list[Result[Any] | None]
"""A failed answer is `None`."""
Ask = Callable[[Sequence[Conversation], Choice[str] | None], Awaitable[Answers]]
"""Answers with one of some labels, or else with a list."""


class _Question(NamedTuple):
    """One way to ask about a name. A small model errs differently in each, so both are used."""

    prompt: Callable[[str], str]
    answer: Callable[[str, bool], str]
    starts: tuple[str, str]
    """How the answers for a true name and for a false one start."""


_QUESTIONS = (
    _Question(
        lambda name: f'Does "{name}" belong in the list?',
        lambda name, is_true: "yes" if is_true else "no",
        ("yes", "no"),
    ),
    _Question(str, lambda name, is_true: dumps([name] if is_true else []), ('["', "[]")),
)


def examples_for(options: Options, is_wanted: object, can_score: bool) -> Sequence[Pair]:
    """Return the examples that a second look may learn from. With none, there is none."""
    if not isinstance(is_wanted, bool | None):
        raise ConfigError(f"`second_look` must be True or False (got {is_wanted!r}).")
    examples = options.get("examples") or ()
    is_possible = examples and can_score and "lora" not in options
    if is_wanted and not is_possible:
        raise ConfigError("`second_look` needs `examples`, no `lora`, and an engine that scores.")
    if is_wanted is False or not is_possible:
        return ()
    return examples.pairs if isinstance(examples, ExamplePool) else examples


def label_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out those options of `extract` that act on how its lists are written."""
    kept = {name: options[name] for name in _FOR_LABELS_TOO if name in options}
    if arguments := (options.get("extra") or {}).get("chat_template_kwargs"):
        kept["extra"] = {"chat_template_kwargs": arguments}
    return kept


@dataclass(frozen=True)
class SecondLook:
    ask: Ask
    true: list[str]
    false: list[str]

    @classmethod
    async def if_needed(
        cls, ask: Ask, pairs: Sequence[Pair], constraint: Constraint
    ) -> Self | None:
        """Return `None` if the model is mostly right about the examples, or they are too few."""
        examples = [
            (check_prompt(prompt, {}, None).user_text(), shown_answer(constraint, value, None))
            for prompt, value in pairs[:_MOST_EXAMPLES]
        ]
        labels = [json.loads(answer) for _, answer in examples]
        true = list(dict.fromkeys(name for label in labels for name in label))
        if len(examples) < 2 or len(true) < _FEWEST_NAMES:
            return None

        async def listed(conversations: list[Conversation]) -> list[str]:
            results = await ask(conversations, None)
            return [
                name for each in results if each for name in dict.fromkeys(json.loads(each.text))
            ]

        found = await listed(
            [_turns([x for x in examples if x[0] != text], text) for text, _ in examples]
        )
        if sum(name in true for name in found) >= _GOOD_PRECISION * len(found):
            return None
        found += await listed([_turns([], text) for text, _ in examples])  # This errs more.
        false = [name for name in dict.fromkeys(found) if name not in true]
        if len(false) < _FEWEST_NAMES:
            return None
        return cls(ask, true[:_MOST_NAMES], false[:_MOST_NAMES])

    async def likely(self, names: Sequence[str]) -> set[str]:
        """Return the names that look more like the true ones than like the false ones.

        Half of the known names are shown, and the scores of the other half say where the line is.
        Then the halves change places.
        """
        totals = dict.fromkeys(names, 0.0)
        for question in _QUESTIONS:
            for half in (0, 1):
                true, false = self.true[1 - half :: 2], self.false[1 - half :: 2]
                scores = await self._log_odds(question, half, [*true, *false, *totals])
                high, low = (fmean(map(scores.__getitem__, known)) for known in (true, false))
                spread = pstdev(scores[name] for name in (*true, *false))
                for name in totals if high > low else ():  # Otherwise its answers say nothing.
                    totals[name] += (scores[name] - low - _STRICTNESS * (high - low)) / spread
        return {name for name, total in totals.items() if total >= 0 or name in self.true}

    async def _log_odds(self, question: _Question, half: int, names: list[str]) -> dict[str, float]:
        shown = [
            (question.prompt(name), question.answer(name, name in self.true))
            for name in (*self.true[half::2], *self.false[half::2])
        ]
        random.Random(0).shuffle(shown)
        conversations = [_turns(shown, question.prompt(name)) for name in names]
        results = await self.ask(conversations, Choice(question.starts))

        def log_odds(result: Result[Any] | None) -> float:
            shares = result.probabilities if result else {}
            yes, no = (math.log(shares.get(x) or _LEAST_SHARE) for x in question.starts)
            return yes - no

        return dict(zip(names, map(log_odds, results), strict=True))


def _turns(examples: Sequence[tuple[str, str]], text: str) -> Conversation:
    turns: Conversation = []
    for prompt, answer in examples:
        turns += [{"role": "user", "content": prompt}, {"role": "assistant", "content": answer}]
    return [*turns, {"role": "user", "content": text}]
