"""A scripted model lists the first two capitalised words, and yet knows a person when asked."""

import math
import re
from functools import partial

import pytest

from asyncsdk import Client, ConfigError, Delta, Logprob, LoRA, Quote
from asyncsdk.testing import ScriptedEngine

PEOPLE = ["Ann", "Bob", "Cy", "Di", "Ed", "Flo", "Gus"]
EXAMPLES = [
    ("in Rome with Ann", ["Ann"]),
    ("in Oslo with Bob and Cy", ["Bob", "Cy"]),
    ("from Bern, Di wrote", ["Di"]),
    ("from Lima to Kyiv", []),
]
DOCUMENT = (
    "we flew to Paris to meet Ed there, as planned. "
    + "the rain did not stop. " * 3
    + "so Flo left."
)


def model(request, *, errs=True, lists=PEOPLE.__contains__, calls_a_person=PEOPLE.__contains__):
    names = re.findall(r"(?!What|Answer)[A-Z][a-z]+", request.prompt.user_text())
    if request.labels:
        return list(request.labels)[not lists(names[0])]
    if request.spec is None:
        share = 0.9 if calls_a_person(names[0]) else 0.1
        top = (Logprob(1, "person", math.log(share)), Logprob(2, "city", math.log(1 - share)))
        return Delta(text="person", logprobs=(Logprob(1, "person", top[0].logprob, top),))
    return names[:2] if errs else [name for name in names if name in PEOPLE]


async def extract(respond=model, defaults=None, **options):
    async with Client(engine := ScriptedEngine(respond=respond), defaults=defaults) as client:
        result = await client.extract(DOCUMENT, schema=Quote, **{"examples": EXAMPLES, **options})
    return result, engine.requests


async def test_false_names_are_dropped_and_missed_ones_found():
    assert (await extract(second_look=False))[0].value == ["Paris", "Ed"]
    result, _ = await extract()
    assert result.value == ["Ed", "Flo"]
    assert [DOCUMENT[slice(*each.span)] for each in result.evidence.values()] == result.value


async def test_a_model_that_is_right_about_the_examples_gets_no_second_look():
    result, requests = await extract(lambda request: model(request, errs=False))
    assert (result.value, len(requests)) == (["Ed", "Flo"], 1 + len(EXAMPLES))
    for request in requests[1:]:
        assert str(request.prompt.messages).count(request.prompt.user_text()) == 1


@pytest.mark.parametrize("useless", ["lists", "calls_a_person"])
async def test_either_sign_is_enough(useless):
    result, _ = await extract(partial(model, **{useless: lambda name: True}))
    assert result.value == ["Ed", "Flo"]


@pytest.mark.parametrize("guess", [lambda name: True, lambda name: name not in PEOPLE])
async def test_nothing_is_dropped_on_the_word_of_a_model_that_cannot_tell(guess):
    result, _ = await extract(partial(model, lists=guess, calls_a_person=lambda name: True))
    assert result.value == ["Paris", "Ed", "Flo"]


async def test_a_name_s_kind_is_asked_apart_from_the_task_and_the_client_s_defaults():
    defaults = {"system": "List the people.", "stop": "p", "lora": LoRA("unused")}
    result, requests = await extract(
        partial(model, lists=lambda name: True), defaults=defaults, lora=None
    )
    assert result.value == ["Ed", "Flo"]
    assert not any("lora" in request.options for request in requests)
    for request in requests:
        assert ("List the people." in str(request.prompt.messages)) == (request.spec is not None)


async def test_a_rerun_from_a_checkpoint_asks_nothing(tmp_path):
    first, _ = await extract(checkpoint=tmp_path / "run")
    second, requests = await extract(checkpoint=tmp_path / "run")
    assert (second.value, requests) == (first.value, [])


async def test_a_bad_value_is_refused():
    with pytest.raises(ConfigError, match="`second_look` must be True or False"):
        await extract(second_look="no")
