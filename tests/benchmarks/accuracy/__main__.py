"""How often answers are right on text that people wrote, beside plain vLLM.

Each run is `SET:SETUP[:ROWS[:K]]`, where K counts the examples. The set `entities` measures
`extract`: its set-ups are `default`, `one look` and `tuned`, and its K is the size of a piece.
The folder holds `SET.pool.jsonl` and `SET.test.jsonl` for each set.
"""

import argparse
from itertools import groupby
from pathlib import Path

from asyncsdk import EngineArgs
from asyncsdk.tasks.extraction.run import DEFAULT_PIECE_SIZE
from tests.benchmarks.accuracy import scoring
from tests.benchmarks.accuracy.datasets import SETS, load
from tests.benchmarks.accuracy.documents import listing_task
from tests.benchmarks.accuracy.setups import Plain, Sdk, quotable, tuned_adapter
from tests.benchmarks.common import Contender, hardware, print_table
from tests.models import LARGER

EVERY_RUN = [
    *(f"{name}:{setup}" for setup in Sdk.SETUPS for name in SETS),
    "banking77:vote",
    "entities:default",
    *(f"{name}:{setup}" for setup in Plain.SETUPS for name in SETS),
]
HEADER = ["Set", "Set-up", "Rows", "F1", "Invented", "Absent filled", "AUROC"]
HEADER += ["Held-out precision", "Coverage", "Right rows", "Their precision", "Their coverage"]
HEADER += ["False spans", "Seconds"]
EXTRACT_HEADER = ["Set-up", "Characters", "Precision", "Recall"]
EXTRACT_HEADER += ["First third", "Middle third", "Last third", "Seconds"]


def cells(*figures):
    return ["" if x is None else f"{x:.2f}" if isinstance(x, float) else x for x in figures]


def report(engine, run, folder, tuning):
    """Print a run's row at once, since a whole benchmark takes hours on a CPU."""
    name, setup, rows, k = [*run.split(":"), None, None][:4]
    rows = int(rows) if rows else None
    if name == "entities":
        *figures, seconds = engine.call(
            "extract", setup, folder, rows, tuning, int(k or DEFAULT_PIECE_SIZE)
        )
        return print_table(EXTRACT_HEADER, [cells(setup, *figures, round(seconds))])
    fields, seconds = engine.call("score", setup, int(k or 4), folder, name, rows, tuning)
    row = cells(
        *(name, setup, fields[-1].row + 1),
        *(measure(fields) for measure in (scoring.f1, scoring.invented, scoring.absent_filled)),
        scoring.auroc(fields),
        *scoring.held_out_precision(fields),
        scoring.share(lambda row: row.is_right, scoring.whole_rows(fields)),
        *scoring.held_out_precision(scoring.whole_rows(fields)),
        scoring.false_spans(fields) if setup in ("quotes", "nearest", "tuned") else None,
        round(seconds),
    )
    return print_table(HEADER, [row])


def kind_of(run):
    """Runs of one kind share an engine. Each tuned set has its own adapter."""
    name, setup, *_ = run.split(":")
    return name if setup == "tuned" else "plain" if setup.startswith("plain") else "sdk"


def training_set(folder, name, tuning):
    """Return the task, and the pairs to tune on."""
    if name == "entities":
        task = listing_task(folder, tuning=tuning)
        return task, task.pool
    (task,) = load(folder, name, tuning=tuning)
    return task, quotable(task)


def main(folder, runs, model, dtype, context, tuning, adapters):
    print(f"{hardware()}, {model}, {dtype}\n")
    arguments = {"dtype": dtype, "max_model_len": context}
    for kind, group in groupby(runs or EVERY_RUN, kind_of):
        if kind in ("plain", "sdk"):
            subject = (Plain if kind == "plain" else Sdk)(model, **arguments)
        else:
            args, out = EngineArgs(model, **arguments), Path(adapters, kind)
            adapter = tuned_adapter(args, *training_set(folder, kind, tuning), out)
            subject = Sdk(model, adapter, **arguments)
        with Contender(subject) as engine:
            for run in group:
                report(engine, run, folder, tuning)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument(
        "runs", nargs="*", help=f"Set-ups: {Sdk.SETUPS + Sdk.OTHER_SETUPS + Plain.SETUPS}"
    )
    parser.add_argument("--model", default=LARGER)
    parser.add_argument("--dtype", default="auto", help="float32 is faster on a CPU with no BF16.")
    parser.add_argument("--context", type=int, default=4096, help="In tokens.")
    parser.add_argument("--tuning", action="store_true", help="Score rows of the pool.")
    parser.add_argument("--adapters", default="adapters", help="Where `tuned` keeps its own.")
    main(**vars(parser.parse_intermixed_args()))
