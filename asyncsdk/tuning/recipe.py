"""What `tune` hands to the process that trains, and the checks that need no model."""

import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, cast

from asyncsdk.calls.examples import misfit
from asyncsdk.calls.images import has_images
from asyncsdk.calls.model_input import source_for
from asyncsdk.calls.prompt import check_prompt, compose_prompt
from asyncsdk.engines.args import EngineArgs
from asyncsdk.errors import ConfigError, InvalidOutputError, RequestError
from asyncsdk.schemas.answers import shown_answer
from asyncsdk.schemas.constraint import Constraint
from asyncsdk.support.threads import take_turns
from asyncsdk.types import Options, Pair, Prompt, Spec

FEWEST_PROMPTS = 10
_MOST_HELD_OUT = 200
_MOST_NAMED = 50


class TrainingRow(NamedTuple):
    prompt: Prompt
    """With the system text in place."""
    source: str | None
    answer: str


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """What to train, on which rows, and how.

    `epochs` and `learning_rate` are `None` if the trainer is to choose them.
    """

    args: EngineArgs
    options: Options
    spec: Spec
    rows: list[TrainingRow]
    held_out: set[int]
    folder: Path
    epochs: int | None
    learning_rate: float | None
    rank: int
    seed: int


class BadPairs(ConfigError):
    """Names each row that cannot be trained on. `problems` says why, by the row's index."""

    def __init__(self, problems: dict[int, str]) -> None:
        super().__init__(problems)
        self.problems = problems

    def __str__(self) -> str:
        indexes = list(self.problems)
        lines = [f"Pair {index}: {self.problems[index]}" for index in indexes[:_MOST_NAMED]]
        if rest := indexes[_MOST_NAMED:]:
            lines.append(f"So do the pairs {', '.join(map(str, rest))}.")
        return "\n".join(["Some pairs have faults.", *lines])


def trained_options(given: Mapping[str, Any]) -> Options:
    """The pairs hold no thoughts, so the adapter learns to answer at once."""
    return cast(Options, {"show_schema": False, "thinking": False, **given})


def checked_rows(
    pairs: Sequence[Pair], constraint: Constraint, options: Options
) -> list[TrainingRow]:
    """Compose each pair's prompt as a call does, and write its answer as the model must."""
    rows, problems = [], {}
    for index, (given, value) in enumerate(pairs):
        take_turns()
        try:
            prompt = check_prompt(given, options, None)
            if has_images(prompt):
                raise RequestError("It has an image, and only text can be tuned on.")
            source = source_for(prompt, constraint)
            composed = compose_prompt(prompt, options, constraint.schema_prompt, ())
            rows.append(TrainingRow(composed, source, shown_answer(constraint, value, source)))
        except RequestError as error:
            problems[index] = str(error)
        except InvalidOutputError as error:
            problems[index] = str(misfit("Its value", error))
    if problems:
        raise BadPairs(problems)
    return rows


def rows_to_hold_out(rows: Sequence[TrainingRow], share: float, seed: int) -> set[int]:
    """Draw whole prompts, so that no held-out row has a twin among those that are trained on."""
    keys = [repr(row.prompt.messages) for row in rows]
    distinct = list(dict.fromkeys(keys))
    if len(distinct) < FEWEST_PROMPTS:
        raise ConfigError(
            f"Tuning needs at least {FEWEST_PROMPTS} different prompts, and a few hundred do far "
            f"better (got {len(distinct)}). With so few, pass them as `examples`."
        )
    count = min(math.ceil(len(distinct) * share), _MOST_HELD_OUT)
    chosen = set(random.Random(seed).sample(distinct, count))
    return {index for index, key in enumerate(keys) if key in chosen}
