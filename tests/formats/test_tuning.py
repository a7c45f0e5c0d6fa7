"""`tune` trains on the very tokens that a call with its adapter sends, and that the mask allows."""

from typing import Literal

import pytest
from pydantic import BaseModel

from asyncsdk import Choice, LoRA, Quote
from asyncsdk.engines.tuned_task import TunedTask
from asyncsdk.schemas.constraint import resolve
from asyncsdk.tuning.recipe import checked_rows, trained_options
from asyncsdk.tuning.tokens import Tokeniser
from tests.formats.families import FAMILIES
from tests.formats.scripts import MaskedEngine

NAMES = [pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in FAMILIES]


class Visit(BaseModel):
    guest: Quote | None
    room: Literal["the one", "the other"]
    nights: int | None


VISIT = Visit(guest="Zoe <b>", room="the one", nights=None)
TASKS = [
    (Visit, VISIT, {}),
    (Visit, VISIT, {"system": "Read the note.", "show_schema": True}),
    (Choice(["the answer", "the model"]), "the model", {"system": "Sort the note."}),
]


@pytest.mark.parametrize("name", NAMES)
async def test_a_call_with_the_adapter_alone_has_the_trained_tokens(name, tmp_path):
    family = FAMILIES[name]
    arguments = family.save(tmp_path)
    engine = MaskedEngine(arguments)
    engine.frontend._missing_features.clear()  # The stand-in core loads no adapter.
    engine.frontend.adapters.using = lambda lora, using=engine.frontend.adapters.using: using(None)
    prompts = engine.frontend._prompts
    text = f"Zoe <b> is here. {family.stops[0]}"
    async with engine.client() as client:
        for schema, value, given in TASKS:
            constraint, options = await resolve(schema), trained_options(given)
            rows = checked_rows([(text, value)], constraint, options)
            (sample,) = await Tokeniser(prompts, constraint.spec, options).samples(rows)
            shown = constraint.schema_prompt if given.get("show_schema") else None
            TunedTask(options=options, schema_prompt=shown).write(tmp_path)

            script = {"extra_args": {"script": sample.answer}}
            result = await client.generate(text, schema=schema, lora=LoRA(tmp_path), extra=script)
            assert engine.core.requests[-1].prompt == sample.prompt
            assert (result.value, result.reasoning) == (value, None)
            assert result.usage.completion_tokens == len(sample.answer)
            (stop,) = prompts.renderer.get_tokenizer().convert_ids_to_tokens(sample.answer[-1:])
            assert stop in family.stops
