"""Programs are written against the documented names. A release may add to them, and no more."""

import importlib
import inspect
import re
from importlib import metadata
from pathlib import Path

import pytest

import asyncsdk
from asyncsdk.schemas.constraint import constraint_for
from asyncsdk.testing import Request, ScriptedEngine
from tests.api.surface import MODULES, surface


def test_the_names_arguments_and_flags_are_those_recorded():
    recorded = Path(__file__).with_name("surface.txt").read_text().splitlines()
    assert sorted(surface()) == sorted(recorded)


async def test_a_recorded_request_has_the_documented_fields():
    engine = ScriptedEngine("7", "text", "text")
    async with asyncsdk.Client(engine, defaults={"seed": 1}) as client:
        result = await client.generate("Count.", schema=int, system="Be brief.")
        await client.generate("Plain", raw=True)
        await client.generate([{"role": "user", "content": "Hi"}])
    typed, raw, conversation = engine.requests
    assert isinstance(typed, Request)
    assert typed.id == result.request_id
    shown = constraint_for(int).schema_prompt
    assert "integer" in shown
    assert typed.prompt.messages == (
        {"role": "system", "content": f"Be brief.\n\n{shown}"},
        {"role": "user", "content": "Count."},
    )
    assert typed.prompt.text == f"{shown}\n\nBe brief.\n\nCount."
    assert typed.options == {"seed": 1, "system": "Be brief."}
    assert (typed.spec.kind, typed.spec.source) == ("json", '{"type":"integer"}')
    assert (raw.prompt.messages, raw.prompt.text, raw.spec) == (None, "Plain", None)
    assert conversation.prompt.text is None


def public_calls():
    for suffix in MODULES:
        module = importlib.import_module(f"asyncsdk{suffix}")
        exported = [getattr(module, name) for name in module.__all__]
        yield from filter(inspect.isfunction, exported)
    for kind in (asyncsdk.Client, asyncsdk.Stream):
        members = inspect.getmembers(kind, inspect.isroutine)
        yield from (member for name, member in members if not name.startswith("_"))


@pytest.mark.parametrize("call", list(public_calls()), ids=lambda call: call.__qualname__)
def test_a_public_call_documents_its_arguments_and_has_an_example(call):
    text = inspect.getdoc(call)
    names = [name for name in inspect.signature(call).parameters if name != "self"]
    assert [name for name in names if not re.search(rf"^ +\**{name}:", text, re.M)] == []
    assert "Example:" in text


def test_the_version_is_a_release_number():
    assert re.fullmatch(r"\d+\.\d+\.\d+", asyncsdk.__version__)
    assert asyncsdk.__version__ == metadata.version("asyncsdk")
