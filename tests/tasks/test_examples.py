import asyncio
import datetime
import json
import pickle
import threading
from enum import Enum
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, Field, computed_field

from asyncsdk import BlockingClient, Choice, Client, ConfigError, Examples, Quote, Regex
from asyncsdk.testing import ScriptedEngine, writable


class Bill(BaseModel):
    vendor: Quote = Field(alias="Vendor")
    total: float
    due: datetime.date | None = None

    @computed_field
    @property
    def doubled(self) -> float:
        return 2 * self.total


FRUIT = [("red apples", "apple"), ("ripe bananas", "banana"), ("sour cherry pie", "cherry")]


async def request_for(prompt, reply="x", **options):
    async with Client(engine := ScriptedEngine(reply)) as client:
        await client.generate(prompt, **options)
    return engine.requests[0]


def contents(request, role):
    return [each["content"] for each in request.prompt.messages if each["role"] == role]


async def test_examples_become_turns_between_the_system_text_and_the_conversation():
    prompt = [{"role": "system", "content": "Name it."}, {"role": "user", "content": "a plum"}]
    request = await request_for(prompt, examples=FRUIT[:2])
    assert [tuple(message.values()) for message in request.prompt.messages] == [
        ("system", "Name it."),
        ("user", "red apples"),
        ("assistant", "apple"),
        ("user", "ripe bananas"),
        ("assistant", "banana"),
        ("user", "a plum"),
    ]


async def test_a_model_with_no_template_gets_them_as_lines():
    request = await request_for("a plum", examples=FRUIT[:1], system="Name it.")
    assert request.prompt.text == "Name it.\n\nred apples\napple\n\na plum\n"


@pytest.mark.parametrize(
    "value", [Bill(Vendor="Zoë Ltd", total=12), {"total": 12, "Vendor": "Zoë\n Ltd"}]
)
async def test_an_answer_is_laid_out_as_the_model_must_write_it(value):
    reply = {"Vendor": "Acme", "total": 1}
    request = await request_for("Acme", reply, schema=Bill, examples=[("Zoë\n Ltd, 12", value)])
    (answer,) = contents(request, "assistant")
    assert answer == '{"Vendor": "Zoë Ltd", "total": 12.0, "due": null}'
    assert writable(Bill, answer)


async def test_a_label_is_written_as_its_text():
    Mood = Enum("Mood", {"UP": "glad", "DOWN": "sad"})
    examples = [("Yay", Mood.UP), ("Oh no", "sad")]
    request = await request_for("Hm", "sad", schema=Choice(Mood), examples=examples)
    assert contents(request, "assistant") == ["glad", "sad"]


@pytest.mark.parametrize("wrap", [list, Examples])
@pytest.mark.parametrize(
    ("schema", "good", "bad", "cause"),
    [
        (Bill, {"Vendor": "Acme", "total": 1}, {"Vendor": "Acme", "total": "much"}, "total: "),
        (Bill, {"Vendor": "Acme", "total": 1}, {"Vendor": "Bolt", "total": 1}, "Vendor: 'Bolt'"),
        (Bill, {"Vendor": "Acme", "total": 1}, {"Vendor": "Acme", "total": 1, "du": 1}, "du: "),
        ({"type": "number"}, 1, float("nan"), "as JSON"),
        (Choice(["a"]), "a", "b", "not one of"),
        (Regex("a"), "a", "b", "does not match"),
        (None, "a", 5, "must be a string"),
    ],
)
async def test_a_bad_example_is_named_before_the_model_runs(wrap, schema, good, bad, cause):
    examples = wrap([("Acme", good)] * 5 + [("Acme far away", bad)])
    async with Client(engine := ScriptedEngine()) as client:
        with pytest.raises(ConfigError, match=f"Example 5 .*{cause}"):
            await client.generate("Acme", schema=schema, examples=examples)
        with pytest.raises(ConfigError, match="Example 5"):
            await anext(client.map(["Acme"], str, schema=schema, examples=examples))
    assert engine.requests == []


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Examples([]), "pool is empty"),
        (lambda: Examples(FRUIT, k=0), "`k`"),
        (lambda: Examples(FRUIT, embed="minilm"), "`embed`"),
        (lambda: Examples(["ab"]), "Item 0"),
        (lambda: Examples({"a": "b"}), "list of"),
        (lambda: Client(ScriptedEngine(), defaults={"examples": "ab"}), "list of"),
    ],
)
def test_bad_arguments_are_refused_at_once(make, cause):
    with pytest.raises(ConfigError, match=cause):
        make()


async def test_a_raw_prompt_and_an_empty_one_are_refused():
    with pytest.raises(ConfigError, match="raw=True"):
        await request_for("a", raw=True, examples=FRUIT)
    with pytest.raises(ConfigError, match="Example 0 has a bad prompt"):
        await request_for("a", examples=Examples([(" ", "a")]))


@pytest.mark.parametrize(
    ("prompt", "shown"),
    [
        ("One ripe BANANA, and an apple", ["apple", "banana"]),
        ("cherries", ["apple", "cherry"]),
        ("東京に行く", ["apple", "city"]),
        ("?!", ["banana", "apple"]),
    ],
)
async def test_the_nearest_come_last_and_there_are_always_k(prompt, shown):
    examples = pickle.loads(pickle.dumps(Examples([*FRUIT, ("東京は大きい", "city")], k=2)))
    assert contents(await request_for(prompt, examples=examples), "assistant") == shown


async def test_a_pool_is_embedded_once_however_many_ask():
    batches = []

    def embed(texts):
        batches.append(len(texts))
        return [[len(text) > 12, len(text) <= 12] for text in texts]

    options = {"examples": Examples(FRUIT, k=1, embed=embed)}
    requests = await asyncio.gather(*(request_for("x" * 20, **options) for _ in range(5)))
    assert {contents(request, "assistant")[0] for request in requests} == {"cherry"}
    assert batches == [3, 1, 1, 1, 1, 1]


@pytest.mark.parametrize("vectors", [[[1.0]], [[1], [1, 2], [3]], [[float("nan")]] * 3, None])
async def test_bad_vectors_are_refused(vectors):
    with pytest.raises(ConfigError, match="one vector"):
        await request_for("a", examples=Examples(FRUIT, embed=lambda _: vectors))


@pytest.mark.parametrize(("context", "count"), [(2000, 3), (400, 2), (200, 1), (100, 0)])
def test_the_farthest_are_dropped_to_leave_room_for_the_answer(context, count):
    examples = Examples([(f"{text} " + "." * 400, label) for text, label in FRUIT], k=3)
    engine = ScriptedEngine()
    engine.context_length = context
    with BlockingClient(engine) as client:
        rendering = client.render("sour cherries", examples=examples)
    assert rendering.text.count("[assistant]") == count
    assert ("cherry" in rendering.text) == (count > 0)
    assert rendering.tokens <= context * 3 / 4
    assert engine.requests == []


async def test_a_checkpoint_restores_a_row_only_if_its_examples_are_the_same(tmp_path):
    async def restored(pairs):
        options = {"examples": Examples(pairs, k=1), "checkpoint": tmp_path / "run"}
        async with Client(ScriptedEngine(respond=lambda _: "x")) as client:
            return [each.restored async for each in client.map(["apple", "banana"], str, **options)]

    assert await restored(FRUIT) == [False, False]
    assert await restored([*FRUIT[::-1], ("plums", "plum")]) == [True, True]
    assert await restored([FRUIT[0], ("ripe bananas", "plantain")]) == [True, False]


async def test_a_set_is_shown_in_one_order():
    examples = [("a", list("qwertyuiop"))]
    request = await request_for("a", [], schema=set[str], examples=examples)
    assert contents(request, "assistant") == [json.dumps(sorted("qwertyuiop"))]


async def test_an_instance_that_validation_would_change_again_is_refused():
    class Share(BaseModel):
        rate: Annotated[float, AfterValidator(lambda percent: percent / 100)]

    with pytest.raises(ConfigError, match="as plain data"):
        await request_for("a", schema=Share, examples=[("5%", Share(rate=5))])
    request = await request_for("a", {"rate": 1}, schema=Share, examples=[("5%", {"rate": 5})])
    assert contents(request, "assistant") == ['{"rate": 5}']


async def test_the_timeout_covers_the_search_under_a_checkpoint(tmp_path):
    release = threading.Event()
    examples = Examples(FRUIT, embed=lambda texts: release.wait() and [[1]] * len(texts))
    options = {"examples": examples, "timeout": 0.05, "checkpoint": tmp_path / "run"}
    async with Client(ScriptedEngine("x")) as client:
        (outcome,) = [each async for each in client.map(["a"], str, **options)]
    release.set()
    assert isinstance(outcome.error, TimeoutError)


@pytest.mark.parametrize(
    ("examples", "options", "is_listed"),
    [
        (Examples(FRUIT), {}, False),
        (Examples(FRUIT), {"show_schema": True}, True),
        (FRUIT, {}, False),
        (FRUIT, {"temperature": 1}, True),
    ],
)
async def test_scoring_or_a_pool_takes_the_place_of_a_list_of_labels(examples, options, is_listed):
    labels = Choice(["apple", "banana", "cherry", "damson"])
    request = await request_for("a pie", "cherry", schema=labels, examples=examples, **options)
    assert ("damson" in "".join(contents(request, "system"))) is is_listed
