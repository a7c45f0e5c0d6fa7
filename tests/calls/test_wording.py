"""When the SDK shows samples of its own. The benchmark, and no test, judges their wording."""

import json

import pytest
from pydantic import BaseModel

from asyncsdk import Client, LoRA, Quote
from asyncsdk.testing import ScriptedEngine


class Form(BaseModel):
    guest: Quote | None
    room: str | None


class Counted(Form):
    nights: int | None


class Required(Form):
    hotel: str


CHAT = [{"role": role, "content": "Hi"} for role in ("user", "assistant", "user")]


async def sent(prompt="Hi", *, can_think=False, **options):
    """Return whether the system message has the keys, and the answers of any samples."""
    engine = ScriptedEngine(RuntimeError("Only the request matters."))
    engine.can_think = can_think
    async with Client(engine) as client:
        with pytest.raises(Exception, match="Only the request"):
            await client.generate(prompt, **{"schema": Form, **options})
    prompt = engine.requests[0].prompt
    answers = [json.loads(prompt.messages[at]["content"]) for at in prompt.example_answers]
    return "guest" in prompt.messages[0]["content"], answers


@pytest.mark.parametrize("case", [{}, {"can_think": True, "thinking": False}])
async def test_a_form_of_optional_texts_gets_samples_that_both_fill_and_leave_fields(case):
    has_keys, samples = await sent(**case)
    assert not has_keys
    assert {type(value) for sample in samples for value in sample.values()} == {str, type(None)}


async def test_the_outline_stays_if_it_has_types_to_tell():
    has_keys, samples = await sent(schema=Counted)
    assert has_keys
    assert samples


@pytest.mark.parametrize(
    "case", [{"can_think": True}, {"schema": Required}, {"prompt": CHAT}, {"lora": LoRA("other")}]
)
async def test_without_samples_the_keys_are_shown(case):
    assert await sent(**case) == (True, [])


async def test_the_callers_examples_and_show_schema_replace_them():
    example = {"guest": "Ann", "room": None}
    assert await sent(examples=[("Ann", example)]) == (True, [example])
    assert await sent(show_schema=False) == (False, [])


@pytest.mark.parametrize(
    ("kind", "options", "is_named"),
    [
        ("string", {}, True),
        ("integer", {}, False),
        ("string", {"examples": [("Hi", {"guest": "Al", "room, floor": "7"})]}, False),
    ],
)
async def test_a_form_of_texts_has_its_keys_named_before_the_outline(kind, options, is_named):
    fields = {"guest": {"type": "string"}, "room, floor": {"type": kind}}
    schema = {"type": "object", "properties": fields, "required": list(fields)}
    async with Client(ScriptedEngine()) as client:
        shown = (await client.render("Hi", schema=schema, **options)).text
    assert '{"guest": "...", "room, floor": ' in shown
    assert ('with the keys guest, "room, floor": {' in shown) == is_named
