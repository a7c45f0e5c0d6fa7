import asyncio
import math
from dataclasses import replace
from enum import Enum
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from asyncsdk import Choice, Client, ConfigError, Examples, LoRA, Quote, RequestError, SchemaError
from asyncsdk.engines.scoring import NEGLIGIBLE_SHARE, LabelScorer, Reading
from asyncsdk.testing import ScriptedEngine
from asyncsdk.types import Prompt, Request

Mood = Enum("Mood", {"UP": "glad", "DOWN": "sad"})


async def encode(text):
    return list(map(ord, text))


def new_scorer():
    return LabelScorer(encode, lambda request: encode(request.prompt.text))


async def score(model, priors, context=None, *, text="", blanks=(), scorer=None):
    """`model(text, character)` is a probability, and each character is a token."""
    requests = []

    async def read(prompt, sampling):
        requests.append(sampling)
        assert len(sampling["logprob_token_ids"]) <= 128
        text, steps = "".join(map(chr, prompt)), []
        for _ in range(sampling["max_tokens"]):
            named = {id_: math.log(model(text, chr(id_))) for id_ in sampling["logprob_token_ids"]}
            chances = {id_: model(text, chr(id_)) for id_ in sampling["allowed_token_ids"]}
            steps.append((written := max(chances, key=chances.get), named))
            text += chr(written)
        return Reading(steps, 0)

    request = Request.new(Prompt.from_text(text), None, {})
    request = replace(request, labels=priors, blanks=tuple(map(Prompt.from_text, blanks)))
    delta, summary = await (scorer or new_scorer()).answer(
        request, await encode(text), context, read
    )
    return delta.text, summary.shares, requests


def table(chances):
    return lambda text, character: chances.get(text + character, 1e-6)


async def test_a_likely_first_token_does_not_decide():
    model = table({"b": 0.6, "bi": 0.1, "x": 0.3, "xy": 0.8})
    winner, shares, _ = await score(model, {"bi": 0, "xy": 0})
    assert (winner, shares) == ("xy", pytest.approx({"bi": 0.2, "xy": 0.8}))


async def test_a_label_that_starts_another_keeps_only_the_rest():
    _, shares, _ = await score(table({"a": 0.5, "ab": 0.9}), {"a": 0, "ab": 0})
    assert shares == pytest.approx({"a": 0.1, "ab": 0.9})


async def test_hundreds_of_unlikely_labels_are_not_read_to_their_ends():
    labels = [f"{chr(300 + number)}tail" for number in range(500)]
    model = table({labels[400][:size]: 0.9 for size in range(1, 6)})
    winner, shares, requests = await score(model, dict.fromkeys(labels, 0))
    assert (winner, sum(shares.values())) == (labels[400], pytest.approx(1))
    assert len(requests) == 5


@given(
    st.dictionaries(st.text("abc", min_size=1, max_size=4), st.floats(-5, 0), min_size=1),
    st.randoms(),
)
def test_the_shares_are_those_of_reading_every_label(priors, rng):
    chances = {}

    def model(text, character):
        return chances.setdefault(text + character, rng.uniform(0.01, 0.33))

    def exact(label):
        longer = {
            other[len(label)] for other in priors if other.startswith(label) and other != label
        }
        ending = 1 - sum(model(label, character) for character in longer)
        path = math.prod(model(label[:at], label[at]) for at in range(len(label)))
        return math.exp(priors[label]) * path * ending

    winner, shares, _ = asyncio.run(score(model, priors))
    best = max(map(exact, priors))
    for label, share in shares.items():
        assert share / shares[winner] == pytest.approx(exact(label) / best, abs=NEGLIGIBLE_SHARE)


async def test_a_bias_that_shows_on_blank_texts_is_measured_once_and_divided_out():
    model = table({"_a": 0.01, "_b": 0.0001, "_bc": 0.5, "1a": 0.01, "1b": 0.0006, "1bc": 0.5})
    ask = partial(score, model, {"a": 0, "bc": 0}, text="1")
    assert (await ask())[0] == "a"
    ask = partial(ask, blanks=["_"], scorer=new_scorer())
    (winner, shares, first), (_, again, second) = await asyncio.gather(ask(), ask())
    assert (winner, shares, again) == ("bc", pytest.approx({"a": 1 / 7, "bc": 6 / 7}), shares)
    assert len(first) == 2 * len(second)


async def test_a_model_that_means_its_label_is_not_corrected():
    """A blank text is rightly neutral, which must not count against that label."""
    model = table({"_n": 0.99, "_p": 0.0001, "1n": 0.9, "1p": 0.05})
    winner, _, requests = await score(model, {"n": 0, "p": 0}, text="1", blanks=["_"])
    assert (winner, len(requests)) == ("n", 1)


async def test_the_model_sees_the_descriptions_of_labels():
    labels = {Mood.UP: "smiles and thanks", Mood.DOWN: "tears", "other": None}
    async with Client(engine := ScriptedEngine(respond=lambda _: "sad")) as client:
        assert (await client.classify("Oh no", labels)).value is Mood.DOWN
        for options in ({"temperature": 1}, {"show_schema": True}, {"examples": [("Hi", "glad")]}):
            await client.generate("Oh no", schema=Choice(labels), **options)
        await client.classify("Oh no", labels, show_schema=False)
    *shown, hidden = (str(request.prompt.messages) for request in engine.requests)
    assert all("smiles and thanks" in each and "tears" in each for each in shown)
    assert hidden == str(({"role": "user", "content": "Oh no"},))


async def test_only_a_model_that_nothing_has_taught_is_corrected():
    turns = [{"role": role, "content": "Hi"} for role in ("user", "assistant", "user")]
    async with Client(engine := ScriptedEngine(respond=lambda _: "a")) as client:
        await client.classify("My secret", ["a", "b"], system="Sort it.")
        await client.classify("Hi", ["a", "b"], examples=[("Ho", "b")])
        await client.classify("Hi", ["a", "b"], lora=LoRA("adapter"))
        await client.classify(turns, ["a", "b"])
    plain, *others = engine.requests
    assert "Sort it." in str(plain.blanks)
    assert "secret" not in str(plain.blanks)
    assert [(each.blanks, each.prompt.user_text()) for each in others] == [((), "Hi")] * 3


async def test_a_checkpoint_counts_the_descriptions(tmp_path):
    async def is_restored(labels):
        async with Client(ScriptedEngine("a")) as client:
            outcomes = client.map(["Hi"], str, schema=Choice(labels), checkpoint=tmp_path / "run")
            return all([each.restored async for each in outcomes])

    runs = [["a"], {"a": None}, {"a": "one"}, {"a": "one"}, {"a": "two"}]
    assert [await is_restored(labels) for labels in runs] == [False, True, False, True, False]


async def test_the_longest_label_must_fit_the_context():
    with pytest.raises(RequestError, match="longest label"):
        await score(table({}), {"abcdef": 0}, context=5)


async def test_the_result_is_keyed_by_the_labels_as_given():
    async with Client(ScriptedEngine("sad")) as client:
        result = await client.classify("Oh no", Mood)
    assert (result.value, result.probabilities) == (Mood.DOWN, {Mood.UP: 0, Mood.DOWN: 1})
    assert result.evidence[""].probability == 1


async def test_the_nearest_examples_favour_their_labels():
    pool = Examples([("card lost", "lost"), ("card stolen", "stolen"), ("fees", "fee")], k=1)
    async with Client(engine := ScriptedEngine("lost")) as client:
        await client.classify("I lost my card", ["fee", "stolen", "lost", "new"], examples=pool)
    priors = engine.requests[0].labels
    assert priors["lost"] > priors["stolen"] > priors["fee"] == priors["new"] > -math.inf


@pytest.mark.parametrize(
    ("labels", "options", "kind", "cause"),
    [
        (["a", "b", "a"], {}, SchemaError, "'a' is repeated"),
        (["a", ""], {}, SchemaError, "blank"),
        ({"a": 1}, {}, SchemaError, "description of 'a' is no string"),
        ([], {}, SchemaError, "at least one"),
        ("ab", {}, SchemaError, "list of strings"),
        (map(str, range(2001)), {}, SchemaError, "2,000 labels"),
        (["a"], {"thinking": True}, ConfigError, "thinking=True"),
        (["a"], {"evidence": False}, ConfigError, "evidence=False"),
    ],
)
async def test_bad_input_is_refused_before_the_model_runs(labels, options, kind, cause):
    async with Client(engine := ScriptedEngine()) as client:
        with pytest.raises(kind, match=cause):
            await client.classify("Hi", labels, **options)
    assert engine.requests == []


@pytest.mark.parametrize("options", [{"top_k": 2}, {"extra": {"bad_words": ["a"]}}])
async def test_an_option_that_cannot_act_warns(options):
    async with Client(ScriptedEngine("a")) as client:
        with pytest.warns(UserWarning, match="no effect on labels"):
            await client.classify("Hi", ["a"], **options)


@pytest.mark.parametrize(("schema", "reply"), [(Choice(Mood), "sad"), (list[Quote], ["no"])])
async def test_a_checkpoint_keeps_the_evidence(tmp_path, schema, reply):
    async def run(**options):
        async with Client(ScriptedEngine(reply)) as client:
            options |= {"schema": schema, "checkpoint": tmp_path / "run"}
            (outcome,) = [each async for each in client.map(["Oh no"], str, **options)]
        return outcome

    await run()
    assert (await run(evidence=False, examples=[])).restored
    first, second = await run(evidence=True), await run(evidence=True)
    assert (first.restored, second.restored) == (False, True)
    assert first.result.evidence
    assert first.result == second.result
