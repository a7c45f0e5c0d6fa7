"""Runs labelled rows, and judges each field of each answer."""

import json
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any

from asyncsdk.batch import Generation, Outcome, Settings, map_rows
from asyncsdk.calls.examples import checked_pairs, misfit
from asyncsdk.errors import ConfigError, InvalidOutputError
from asyncsdk.schemas.answers import shown_answer
from asyncsdk.schemas.constraint import Constraint, resolve
from asyncsdk.schemas.json import Fitting, Shape
from asyncsdk.support.threads import offload, take_turns
from asyncsdk.tasks.comparison import Slot, compare, forms_of
from asyncsdk.tasks.examples import leaving_out
from asyncsdk.tasks.report import Judgement, Report
from asyncsdk.tasks.trained_prompts import find_trained
from asyncsdk.types import Pair, Result
from asyncsdk.types.paths import field_of, pointer_of


async def evaluate(given: Iterable[Pair], generation: Generation, settings: Settings) -> Report:
    """Check every label, and only then run the pairs, each with its own label hidden."""
    schema, options = generation.schema, generation.options
    if not (pairs := checked_pairs(given, "pairs")):
        raise ConfigError("There is nothing to evaluate: `pairs` is empty.")
    constraint = None if schema is None else await resolve(schema)
    labels = await offload(partial(checked_labels, pairs, constraint))
    prompts = [prompt for prompt, _ in pairs]
    options_for = await offload(partial(leaving_out, options, prompts))
    blind = replace(generation, call=lambda prompt, _: generation.call(prompt, options_for(prompt)))
    async with aclosing(map_rows(pairs, itemgetter(0), blind, settings)) as outcomes:
        finished = sorted([outcome async for outcome in outcomes], key=lambda each: each.index)
    if trained := await offload(partial(find_trained, options.get("lora"), prompts)):
        count = f"{len(trained):,} of the {len(pairs):,} prompts"
        message = f"The adapter was trained on {count}, which raises the scores."
        warnings.warn(f"{message} Thresholds leave them out.", stacklevel=3)

    def build_report() -> Report:
        judgements = [
            judgement
            for outcome, label in zip(finished, labels, strict=True)
            for judgement in _judge(constraint, outcome, label)
        ]
        results = [each.result.probability if each.result else None for each in finished]
        return Report._from(
            judgements, results, trained, has_evidence=bool(options.get("evidence"))
        )

    return await offload(build_report)


def checked_labels(pairs: Sequence[Pair], constraint: Constraint | None) -> list[Any]:
    """Return each label as plain data, or raise `ConfigError` for one that breaks the schema.

    A label need not be a true quote. The model then cannot be right, which the score should show.
    """
    labels = []
    for index, (_, value) in enumerate(pairs):
        take_turns()
        try:
            labels.append(_plain(constraint, shown_answer(constraint, value, None)))
        except InvalidOutputError as error:
            raise misfit(f"The label of pair {index}", error) from None
    return labels


def _plain(constraint: Constraint | None, text: str) -> Any:
    return json.loads(text) if constraint and constraint.shape else text


def _judge(
    constraint: Constraint | None, outcome: Outcome[Pair, Any], label: Any
) -> Iterator[Judgement]:
    take_turns()
    result, shape = outcome.result, constraint.shape if constraint else None
    answer = None if result is None else _answer_of(constraint, result)
    probability_of = partial(_probability, result, _written_leaves(constraint, result))
    if constraint and constraint.labels:
        shape = Shape("#", "enum")
    for slot in compare(shape, label, answer):
        yield Judgement(
            index=outcome.index,
            prompt=outcome.row[0],
            field=slot.field,
            expected=slot.expected,
            actual=slot.actual,
            is_right=slot.agrees and result is not None,
            probability=probability_of(slot),
            error=outcome.error,
        )


def _answer_of(constraint: Constraint | None, result: Result[Any]) -> Any:
    """Write the answer as a label is written, with its defaults and its validators' changes."""
    written = _plain(constraint, result.text)
    try:
        return _plain(constraint, shown_answer(constraint, written, None))
    except InvalidOutputError:
        return written


def _written_leaves(
    constraint: Constraint | None, result: Result[Any] | None
) -> dict[tuple[str, Any], list[str]]:
    """Map each field and value to the pointers at which the model wrote it."""
    leaves: dict[tuple[str, Any], list[str]] = {}
    if result is not None:
        for path, value, _ in Fitting().parts(None, _plain(constraint, result.text)):
            if not isinstance(value, dict | list):
                for form in forms_of(value):
                    leaves.setdefault((field_of(path), form), []).append(pointer_of(path))
    return leaves


def _probability(
    result: Result[Any] | None, written: dict[tuple[str, Any], list[str]], slot: Slot
) -> float | None:
    # Validation may have moved the value: a set has an order of its own.
    found = (written.get((slot.field, form)) for form in forms_of(slot.actual))
    places = max(filter(None, found), key=len, default=[slot.pointer])
    evidence = result and result.evidence.get(slot.pointer if slot.pointer in places else places[0])
    return evidence.probability if evidence else None
