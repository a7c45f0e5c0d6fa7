"""`tune`: checks its arguments, has the adapter trained, and compares it with nearest examples."""

import asyncio
import importlib.util
import os
import shutil
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import aclosing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, Unpack, cast

from pydantic import ConfigDict, Field, with_config
from typing_extensions import TypedDict

from asyncsdk.batch.progress import counting_steps
from asyncsdk.calls.examples import checked_pairs
from asyncsdk.client import Client
from asyncsdk.engines.args import EngineArgs
from asyncsdk.engines.rendering.weightless import prompts_of
from asyncsdk.engines.tuned_task import FILE_NAME, ModelId, TunedTask
from asyncsdk.errors import AsyncSDKError, ConfigError
from asyncsdk.schemas.constraint import resolve
from asyncsdk.support.checks import checked_options
from asyncsdk.support.separate_process import Reply, replies_of
from asyncsdk.support.threads import offload
from asyncsdk.support.vllm_versions import require_vllm
from asyncsdk.tasks.evaluation.run import record_trained
from asyncsdk.tasks.examples import Examples
from asyncsdk.tuning.recipe import BadPairs, Recipe, checked_rows, rows_to_hold_out, trained_options
from asyncsdk.types import LoRA, Options, Pair

_PROMPT_OPTIONS = ("system", "show_schema", "special_tokens")
_DEFAULT_RANK = 16  # The most that an engine takes with its default `max_lora_rank`.
_DEFAULT_HELD_OUT = 0.1


@with_config(ConfigDict(strict=True, allow_inf_nan=False))
class TuneOptions(TypedDict, total=False):
    """Keyword options of `tune`. `None` means "not set".

    Attributes:
        system: As in `Options`. The adapter remembers it, `show_schema` and `special_tokens`.
        show_schema: As in `Options`, but off by default: the adapter learns the schema.
        special_tokens: As in `Options`.
        epochs: How often each row is read. The default is 2 to 5, and more for fewer rows.
        learning_rate: By default it is lower for a wider model.
        rank: The adapter's size, 16 by default. Over that, the client needs `max_lora_rank`.
        held_out: The share of rows that are only measured on: 0.1, and at most 200 rows.
        seed: Decides which rows those are, and the order of the others.
        progress: Whether to show a bar. By default, only in a terminal or a notebook.
    """

    system: str | None
    show_schema: bool | None
    special_tokens: Literal["text", "keep"] | None
    epochs: Annotated[int, Field(ge=1)] | None
    learning_rate: Annotated[float, Field(gt=0)] | None
    rank: Literal[1, 8, 16, 32, 64, 128, 256] | None
    held_out: Annotated[float, Field(gt=0, le=0.5)] | None
    seed: Annotated[int, Field(ge=0, lt=2**32)] | None
    progress: bool | None


async def tune(
    model: str | EngineArgs,
    pairs: Iterable[Pair],
    *,
    schema: object,
    out: str | os.PathLike[str],
    **options: Unpack[TuneOptions],
) -> LoRA:
    """Train a LoRA adapter to answer as the pairs do, on a GPU if there is one.

    It prints how the adapter and the nearest examples score on the rows that it held out, and
    warns if the adapter is worse. Cancelling leaves either no adapter or a whole one.

    Args:
        model: A hub id or a folder, or the `EngineArgs` that the adapter will run with.
        pairs: `(prompt, value)` pairs, as for `evaluate`. A few hundred are a good start.
        schema: As for `generate`.
        out: The adapter's folder. It must be new or empty, or hold an adapter from `tune`, which
            is replaced once the new one is whole.
        **options: Any of `TuneOptions`.

    Returns:
        The adapter, for the `lora` option. That alone gives a call the prompt that was trained on.

    Raises:
        ConfigError: An argument is bad, or the extra is not installed. Or some pairs are, and the
            message names them all. No weights have been loaded then.
        SchemaError: The schema is broken or too large.
        EngineError: The training failed.

    Example:
        adapter = await tune(model, labelled, schema=Bill, system="Read the bill.", out="bills")
    """
    checked: Mapping[str, Any] = checked_options(TuneOptions, options)
    given = {name: value for name, value in checked.items() if value is not None}
    args = model if isinstance(model, EngineArgs) else EngineArgs(model)
    if schema is None:
        raise ConfigError("`tune` needs a `schema`. For plain text, pass schema=str.")
    _require_extra()
    pairs, constraint = checked_pairs(pairs, "pairs"), await resolve(schema)
    prompting = {name: given[name] for name in _PROMPT_OPTIONS if name in given}
    as_trained = trained_options(prompting)
    rows = await offload(partial(checked_rows, pairs, constraint, as_trained))
    seed, rank = given.get("seed", 0), given.get("rank", _DEFAULT_RANK)
    share = given.get("held_out", _DEFAULT_HELD_OUT)
    held_out = await offload(partial(rows_to_hold_out, rows, share, seed))
    learnt = [pair for index, pair in enumerate(pairs) if index not in held_out]
    unseen = [pairs[index] for index in sorted(held_out)]

    with _staged(out) as (staged, folder), counting_steps(given.get("progress")) as show_step:
        recipe = Recipe(
            args=args,
            options=as_trained,
            spec=constraint.spec,
            rows=rows,
            held_out=held_out,
            folder=staged,
            epochs=given.get("epochs"),
            learning_rate=given.get("learning_rate"),
            rank=rank,
            seed=seed,
        )
        facts = await train_in_process(recipe, show_step)
        counts = {"rows": len(learnt), "held_out_rows": len(unseen)}
        task = TunedTask(
            model=facts.pop("model"),
            options=dict(as_trained),
            schema_prompt=constraint.schema_prompt if as_trained["show_schema"] else None,
            training={"schema": constraint.spec.source, **counts, **facts},
        )
        task.write(staged)
        await offload(partial(record_trained, staged, [prompt for prompt, _ in learnt]))

    adapter = LoRA(folder)
    serving = {"enable_lora": True, "max_lora_rank": max(rank, _DEFAULT_RANK)}
    client = Client(args.model_copy(update=serving), defaults=cast(Options, prompting))
    try:
        scores = await _compare(client, adapter, learnt, unseen, schema, given.get("progress"))
    except AsyncSDKError as error:
        warnings.warn(f"The adapter is in {out}, but it could not be tried: {error}", stacklevel=2)
        return adapter
    task.training["held_out_f1"] = scores
    task.write(folder)
    _announce(scores, len(held_out))
    return adapter


def _require_extra() -> None:
    if not all(map(importlib.util.find_spec, ("peft", "accelerate"))):
        raise ConfigError("Tuning needs the `tune` extra: in a checkout, pip install '.[tune]'.")
    require_vllm()


async def train_in_process(recipe: Recipe, on_step: Callable[[int, int], None]) -> dict[str, Any]:
    """Return the facts about the training, with the `model` that it read."""
    facts: dict[str, Any] = {}
    async with aclosing(replies_of(partial(_train, recipe), "The training")) as replies:
        async for reply in replies:
            match reply:
                case ["step", done, total]:
                    on_step(done, total)
                case ["bad rows", problems]:
                    raise BadPairs(dict(problems))
                case ["done", found]:
                    facts = found
    return facts


def _train(recipe: Recipe, reply: Reply) -> None:
    """This runs in the separate process."""
    try:
        samples = asyncio.run(_samples_of(recipe))
        from asyncsdk.tuning.training import train

        facts = train(recipe, samples, lambda done, total: reply(["step", done, total]))
        model = ModelId.of(recipe.args.model, recipe.args.revision)
        reply(["done", facts | {"model": model.model_dump()}])
    except BadPairs as error:
        reply(["bad rows", list(error.problems.items())])


async def _samples_of(recipe: Recipe) -> list[Any]:
    prompts = await prompts_of(recipe.args)  # First, as it prepares the import of vLLM.
    from asyncsdk.tuning.tokens import Tokeniser

    return await Tokeniser(prompts, recipe.spec, recipe.options).samples(recipe.rows)


@contextmanager
def _staged(out: str | os.PathLike[str]) -> Iterator[tuple[Path, Path]]:
    """Yield a new folder and the final one. The first becomes the second if the block succeeds."""
    folder = Path(out).expanduser().resolve()
    try:
        _check_replaceable(folder)
        folder.parent.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix=f".{folder.name}-", dir=folder.parent)
    except OSError as error:
        raise ConfigError(f"The adapter cannot be written to {out}: {error.strerror}.") from error
    with scratch:
        (staged := Path(scratch.name, "new")).mkdir()
        yield staged, folder
        (staged / "README.md").unlink(missing_ok=True)  # PEFT's blank form would replace a user's.
        _put_in_place(staged, folder, aside=Path(f"{scratch.name}.old"))


def _put_in_place(staged: Path, folder: Path, aside: Path) -> None:
    """The user's own files stay. Whatever stops this halfway, they are in one of the folders."""
    with suppress(FileNotFoundError):
        folder.rename(aside)
    staged.rename(folder)
    if aside.exists():
        for other in set(os.listdir(aside)).difference(os.listdir(folder)):
            (aside / other).rename(folder / other)
        shutil.rmtree(aside)


def _check_replaceable(folder: Path) -> None:
    if folder.exists() and os.listdir(folder) and not (folder / FILE_NAME).exists():
        raise ConfigError(f"{folder} is not empty, and `tune` did not make it. Name a new folder.")


async def _compare(
    client: Client,
    adapter: LoRA,
    learnt: Sequence[Pair],
    unseen: Sequence[Pair],
    schema: object,
    progress: bool | None,
) -> dict[str, float]:
    """Return the F1 on the held-out rows, of the adapter and of the others as examples."""
    evaluate = partial(client.evaluate, unseen, schema=schema, progress=progress)
    async with client:
        tuned, shown = await evaluate(lora=adapter), await evaluate(examples=Examples(learnt))
    return {"adapter": round(tuned.f1, 3), "nearest_examples": round(shown.f1, 3)}


def _announce(scores: Mapping[str, float], rows: int) -> None:
    tuned, shown = scores["adapter"], scores["nearest_examples"]
    message = (
        f"On {rows:,} held-out rows, F1 is {tuned:.2f} with the adapter, and {shown:.2f} with the "
        "nearest examples."
    )
    if tuned < shown:
        warnings.warn(f"{message} Use `examples`, or label more rows.", stacklevel=3)
    else:
        print(message, file=sys.stderr)
