"""A scripted model lists the first two capitalised words, and yet knows a person when asked."""

import re

import pytest

from asyncsdk import Client, ConfigError, Quote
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


def model(request, *, errs=True):
    text = request.prompt.user_text()
    names = re.findall(r"(?!Does)[A-Z][a-z]+", text)
    if request.labels:
        return list(request.labels)[names[0] not in PEOPLE]
    return names[:2] if errs else [name for name in names if name in PEOPLE]


async def extract(respond=model, **options):
    async with Client(engine := ScriptedEngine(respond=respond)) as client:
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


async def test_nothing_is_dropped_on_the_word_of_a_model_that_cannot_tell():
    def guessing(request):
        is_person = request.labels and model(request) == next(iter(request.labels))
        return list(request.labels)[is_person] if request.labels else model(request)

    assert {"Ed", "Flo"} <= set((await extract(guessing))[0].value)


async def test_a_rerun_from_a_checkpoint_asks_nothing(tmp_path):
    first, _ = await extract(checkpoint=tmp_path / "run")
    second, requests = await extract(checkpoint=tmp_path / "run")
    assert (second.value, requests) == (first.value, [])


async def test_a_bad_value_is_refused():
    with pytest.raises(ConfigError, match="`second_look` must be True or False"):
        await extract(second_look="no")
