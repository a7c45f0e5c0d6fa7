"""Checks a call's examples against its schema, and chooses and writes those that it shows."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from asyncsdk.calls.prompt import Example, check_prompt
from asyncsdk.errors import ConfigError, InvalidOutputError, RequestError
from asyncsdk.schemas.constraint import Constraint
from asyncsdk.schemas.forms import label_text
from asyncsdk.support.threads import Once, offload, take_turns
from asyncsdk.types import ExamplePool, Neighbour, Pair, Spec

# How a pool's labels weigh against the model's probabilities. They were chosen on Banking77's pool.
_VOTERS = 32
_SIMILARITY_POWER = 3
_VOTES_FOR_EVERY_LABEL = 0.01

_checked: WeakKeyDictionary[ExamplePool, dict[Spec | None, Once[None]]] = WeakKeyDictionary()


class Chosen(NamedTuple):
    examples: list[Example]
    """In the order shown. From a pool, the nearest comes last, next to the prompt."""
    priors: Mapping[str, float] = {}
    """For classification with a pool: each label's log-weight, from the nearest examples."""


def checked_pairs(given: Any, name: str) -> tuple[Pair, ...]:
    """Return a copy of some labelled pairs, or raise `ConfigError` if they are not pairs."""
    if isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable):
        raise ConfigError(f"`{name}` must be a list of (prompt, value) pairs (got {given!r:.60}).")
    pairs = tuple(given)
    for index, pair in enumerate(pairs):
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise ConfigError(f"Item {index} of `{name}` is no (prompt, value) pair: {pair!r:.60}.")
    return pairs


async def check_examples(
    examples: Sequence[Pair] | ExamplePool, constraint: Constraint | None
) -> None:
    """Raise `ConfigError` for the first bad example. A pool is checked once for each schema."""
    if not isinstance(examples, ExamplePool):
        return await offload(partial(_check_all, examples, constraint))
    spec = constraint.spec if constraint else None
    once = _checked.setdefault(examples, {}).setdefault(spec, Once())
    return await once.get(partial(_check_all, examples.pairs, constraint))


async def choose_examples(
    examples: Sequence[Pair] | ExamplePool,
    constraint: Constraint | None,
    text: str,
    labels: Iterable[str] = (),
) -> Chosen:
    """Return the examples for a prompt's `text`, and a prior for each of any `labels`."""
    if not isinstance(examples, ExamplePool):
        return Chosen(await offload(partial(_written, examples, range(len(examples)), constraint)))
    await check_examples(examples, constraint)
    neighbours = await examples.nearest(text, max(examples.k, _VOTERS if labels else 0))
    positions = [neighbour.position for neighbour in reversed(neighbours[: examples.k])]
    shown = await offload(partial(_written, examples.pairs, positions, constraint))
    return Chosen(shown, _priors(examples.pairs, neighbours, labels) if labels else {})


def _priors(
    pairs: Sequence[Pair], neighbours: list[Neighbour], labels: Iterable[str]
) -> dict[str, float]:
    """Let each neighbour vote for its label. Similarities are rescaled to run from 0 to 1."""
    votes = dict.fromkeys(labels, _VOTES_FOR_EVERY_LABEL)
    highest, lowest = neighbours[0].similarity, neighbours[-1].similarity
    for position, similarity in neighbours if highest > lowest else ():
        nearness = (similarity - lowest) / (highest - lowest)
        votes[label_text(pairs[position][1])] += nearness**_SIMILARITY_POWER
    return {label: math.log(count) for label, count in votes.items()}


def _check_all(pairs: Sequence[Pair], constraint: Constraint | None) -> None:
    _written(pairs, range(len(pairs)), constraint, only_checking=True)


def _written(
    pairs: Sequence[Pair],
    positions: Iterable[int],
    constraint: Constraint | None,
    *,
    only_checking: bool = False,
) -> list[Example]:
    from asyncsdk.schemas.answers import checked_answer, shown_answer  # Slow to import.

    examples = []
    for position in positions:
        take_turns()
        given, value = pairs[position]
        try:
            prompt = check_prompt(given, {}, None)
            if only_checking:
                checked_answer(constraint, value, prompt.user_text())
            else:
                answer = shown_answer(constraint, value, prompt.user_text())
                examples.append(Example(prompt, answer))
        except RequestError as error:
            raise ConfigError(f"Example {position} has a bad prompt. {error}") from None
        except InvalidOutputError as error:
            raise misfit(f"Example {position}", error) from None
    return examples


def misfit(subject: str, error: InvalidOutputError) -> ConfigError:
    """Report that a value which the caller gave has failed validation."""
    return ConfigError(f"{subject} does not fit the schema: {str(error).partition(': ')[2]}")
