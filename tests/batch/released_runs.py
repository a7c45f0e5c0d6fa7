"""The runs behind `released.checkpoint` and `released_command.checkpoint`.

Commit 37c6d7d wrote both files. They stand for the checkpoints that users already have, so never
write them with later code. To add a run, check that commit out and write them again with it:

    PYTHONPATH=path/to/37c6d7d python tests/batch/released_runs.py
"""

import asyncio
import os
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from enum import Enum
from pathlib import Path
from typing import Annotated, Literal
from unittest import mock

from pydantic import AfterValidator, BaseModel, Field

from asyncsdk import Choice, Client, Delta, Grammar, Logprob, LoRA, Regex
from asyncsdk.cli import main
from asyncsdk.testing import ScriptedEngine

LIBRARY_CHECKPOINT = Path(__file__).absolute().with_name("released.checkpoint")
COMMAND_CHECKPOINT = LIBRARY_CHECKPOINT.with_name("released_command.checkpoint")


class Room(Enum):
    SINGLE = "single"
    DOUBLE = "double"


class Guest(BaseModel):
    name: str = Field(max_length=40, description="As in the passport.")


class Booking(BaseModel):
    """A night in a hotel."""

    day: date
    room: Room
    guests: list[Guest] = Field(alias="who")
    price: float | None = None


@dataclass(frozen=True)
class ReleasedRun:
    """Each run has digests of its own, so all of them share one checkpoint."""

    replies: list
    values: list
    options: dict = field(default_factory=dict)
    rows: tuple = ("Olá?",)
    chained: bool = False
    defaults: dict | None = None
    engine_args: dict | None = None
    """With these, the scripted engine identifies itself as that embedded engine does."""

    async def outcomes(self, engine, checkpoint):
        if self.engine_args:
            engine.identity = Client(**self.engine_args)._engine.identity
        options = {**self.options, "checkpoint": checkpoint, "concurrency": 1}
        async with Client(engine, defaults=self.defaults) as client:
            if self.chained:
                run = client.chain(self.rows, _after_previous, key=lambda row: row[0], **options)
            else:
                run = client.map(self.rows, lambda row: row, **options)
            return [outcome async for outcome in run]


def _after_previous(row, previous):
    return f"{row} after {previous and previous.value}"


def _text_run(**settings):
    return ReleasedRun(["Sim."], ["Sim."], **settings)


def _schema_run(schema, reply, value, **options):
    return ReleasedRun([reply], [value], {"schema": schema, **options})


_BOOKING = {"day": "2025-03-14", "room": "double", "who": [{"name": "Inês"}]}
_TAGS = {"type": "array", "items": {"type": "string"}, "uniqueItems": True}
_WRAPPED = {"name": "tags", "strict": True, "schema": _TAGS}
_LOWERED = Annotated[str | None, AfterValidator(str.lower), Field(pattern="^a+$")]
_TURNS = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Hi."},
    {"role": "assistant", "content": "Hello."},
    {"role": "user", "content": [{"type": "text", "text": "Bye."}]},
]
_LOGPROB = Logprob(7, "é", -0.25, (Logprob(7, "é", -0.25), Logprob(8, "\udce9", float("-inf"))))
_SAMPLING = {
    "max_tokens": 9,
    "temperature": 1,
    "top_p": 0.9,
    "top_k": 5,
    "min_p": 0.1,
    "seed": 7,
    "stop": ("\n", "END"),
    "presence_penalty": 0.5,
    "frequency_penalty": -0.5,
    "repetition_penalty": 1.1,
}

RUNS = {
    "text": ReleasedRun(
        ["Sim.", "half a pair: \ud83d"], ["Sim.", "half a pair: \ud83d"], rows=("Olá?", "Emoji?")
    ),
    "cut off": ReleasedRun(["far too long"], ["far "], {"max_tokens": 1}),
    "model": _schema_run(Booking, _BOOKING, Booking.model_validate(_BOOKING)),
    "list type": _schema_run(list[int], [1, 2], [1, 2], show_schema=False),
    "literal type": _schema_run(Literal["yes", "no"], '"no"', "no"),
    "JSON Schema": _schema_run(_TAGS, ["a"], ["a"], backend="xgrammar", on_limit="close"),
    "wrapped schema": _schema_run(_WRAPPED, ["a"], ["a"]),
    "rule after a validator": _schema_run(list[_LOWERED | int], ["AA", 1], ["aa", 1]),
    "regex": _schema_run(Regex(r"\d+"), "42", "42", while_compiling="llguidance"),
    "choice": _schema_run(Choice(["yes", "no", "n/a (?)"]), "no", "no"),
    "Lark": _schema_run(Grammar('start: "1" ("+" "1")*'), "1+1", "1+1"),
    "GBNF": _schema_run(Grammar('root ::= "1" ("+" "1")*'), "1+1", "1+1"),
    "messages": _text_run(rows=(_TURNS,)),
    "system": _text_run(options={"system": "Be brief.", "timeout": 60, "priority": 1}),
    "raw": _text_run(options={"raw": True}),
    "sampling": _text_run(options=_SAMPLING),
    "extra": _text_run(options={"extra": {"bad_words": ["a"], "ids": {2, 1}, "salt": b"\0"}}),
    "hub adapter": _text_run(options={"lora": LoRA("some/adapter", "tuned")}),
    "local adapter": _text_run(options={"lora": LoRA("weights")}),
    "defaults": _text_run(defaults={"seed": 1, "extra": {"a": 1}}, options={"extra": {"b": 2}}),
    "hub model": _text_run(engine_args={"model": "some/model", "revision": "v2"}),
    "local model": _text_run(engine_args={"model": "weights", "dtype": "float32"}),
    "logprobs": ReleasedRun([Delta(text="é", logprobs=(_LOGPROB,))], ["é"], {"logprobs": 2}),
    "reasoning": ReleasedRun([(Delta(reasoning="Hm."), "Sim.")], ["Sim."], {"thinking": True}),
    "retried": ReleasedRun(["many", "3"], [3], {"schema": int, "retries": 1}),
    "chain": ReleasedRun(["x", "y", "z"], ["x", "y", "z"], rows=("a1", "a2", "b1"), chained=True),
}

# The release stored this answer, since it took the wrapper to allow any value.
WRONGLY_ACCEPTED = _schema_run(_WRAPPED | {"name": "unchecked"}, '"hello"', "hello")

COMMAND = [
    *("batch", "table.csv", "--model", "scripted", "--concurrency", "1"),
    *("--prompt", "{{ text }} after {{ previous }}", "--group-by", "page"),
    *("--regex", "[a-z]+", "--system", "Be brief.", "--temperature", "0", "-O", "seed=7"),
]
COMMAND_REPLIES = ["one", "two", "three"]


def write_inputs():
    """Write the files that the runs name into the current folder."""
    Path("table.csv").write_text("Page;Text\n1;um\n1;dois\n2;três\n", encoding="utf-8")
    Path("weights").mkdir()
    Path("weights/adapter_config.json").write_text('{"r": 8}')
    # It is large enough to be sampled, and not hashed whole.
    Path("weights/adapter_model.safetensors").write_bytes(bytes(range(251)) * 20_000)


def _write_checkpoints():
    LIBRARY_CHECKPOINT.unlink(missing_ok=True)
    COMMAND_CHECKPOINT.unlink(missing_ok=True)
    for name, run in (RUNS | {"wrongly accepted": WRONGLY_ACCEPTED}).items():
        outcomes = asyncio.run(run.outcomes(ScriptedEngine(*run.replies), LIBRARY_CHECKPOINT))
        assert all(outcome.result and not outcome.restored for outcome in outcomes), name
        assert [outcome.result.value for outcome in outcomes] == run.values, name
    client = Client(ScriptedEngine(*COMMAND_REPLIES))
    with mock.patch("asyncsdk.cli.arguments.Client", return_value=client), suppress(SystemExit):
        main([*COMMAND, "--checkpoint", str(COMMAND_CHECKPOINT)])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        write_inputs()
        _write_checkpoints()
