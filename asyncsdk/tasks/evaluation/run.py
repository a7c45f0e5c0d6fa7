"""Answers labelled rows, and takes care that the model has not seen their labels.

A row is left out of its own examples. An adapter cannot forget the rows that it was trained on, so
`tune` records their prompts, and no threshold is fitted on them.
"""

import hashlib
import os
import warnings
from collections.abc import Iterable
from contextlib import aclosing, suppress
from dataclasses import replace
from functools import partial
from operator import attrgetter, itemgetter
from pathlib import Path

from asyncsdk.batch import Generation, Settings, map_rows
from asyncsdk.calls.examples import checked_pairs
from asyncsdk.engines.tuned_task import PROMPTS_FILE_NAME
from asyncsdk.errors import ConfigError
from asyncsdk.schemas.constraint import resolve
from asyncsdk.support.threads import offload
from asyncsdk.tasks.evaluation.comparison import checked_labels, judge
from asyncsdk.tasks.evaluation.report import Report
from asyncsdk.tasks.examples import leaving_out, prompt_key
from asyncsdk.types import LoRA, Pair, PromptInput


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
        finished = sorted([outcome async for outcome in outcomes], key=attrgetter("index"))
    if trained := await offload(partial(find_trained, options.get("lora"), prompts)):
        count = f"{len(trained):,} of the {len(pairs):,} prompts"
        message = f"The adapter was trained on {count}, which raises the scores."
        warnings.warn(f"{message} Thresholds leave them out.", stacklevel=3)

    def build_report() -> Report:
        judgements = [
            judgement
            for outcome, label in zip(finished, labels, strict=True)
            for judgement in judge(constraint, outcome, label)
        ]
        probabilities = [each.result.probability if each.result else None for each in finished]
        has_evidence = bool(options.get("evidence"))
        return Report._from(judgements, probabilities, trained, has_evidence=has_evidence)

    return await offload(build_report)


def record_trained(folder: Path, prompts: Iterable[PromptInput]) -> None:
    """Note in an adapter's folder which prompts it was trained on. This blocks."""
    (folder / PROMPTS_FILE_NAME).write_text("\n".join(sorted(set(map(_digest, prompts)))), "ascii")


def find_trained(lora: LoRA | None, prompts: Iterable[PromptInput]) -> set[int]:
    """Return the indices of the prompts that the adapter was trained on. This blocks."""
    if lora is None or (file := _record_of(lora)) is None:
        return set()
    trained = set(file.read_text("ascii", "replace").split())
    return {index for index, prompt in enumerate(prompts) if _digest(prompt) in trained}


def _record_of(lora: LoRA) -> Path | None:
    """Find the record. For an adapter from the hub, it is cached once an engine has used it."""
    if os.path.isfile(file := Path(os.path.expanduser(lora.path), PROMPTS_FILE_NAME)):
        return file
    with suppress(ImportError, ValueError):  # There is no engine, or it is no hub id.
        from huggingface_hub import try_to_load_from_cache

        name = os.fspath(lora.path)
        cached = try_to_load_from_cache(name, PROMPTS_FILE_NAME, revision=lora.revision)
        return Path(cached) if isinstance(cached, str) else None
    return None


def _digest(prompt: PromptInput) -> str:
    return hashlib.sha256(os.fsencode(prompt_key(prompt))).hexdigest()[:16]
