import json
import math
import random
import re
from decimal import Decimal
from functools import partial
from typing import Annotated, Literal
from uuid import UUID, uuid4

import pytest
from pydantic import AfterValidator, BaseModel, Field

from asyncsdk import (
    Choice,
    Client,
    ConfigError,
    Delta,
    Examples,
    Image,
    Logprob,
    Quote,
    RequestError,
)
from asyncsdk.tasks.evaluation.report import Judgement, Report
from asyncsdk.tasks.examples import prompt_key
from asyncsdk.testing import ScriptedEngine


class Item(BaseModel):
    name: str
    count: int = 1


class Order(BaseModel):
    customer: str | None
    items: list[Item] = []


class Stamped(BaseModel):
    name: str
    id: UUID = Field(default_factory=uuid4)


async def report_for(schema, *rows, **options):
    """Each row is a label and the model's reply."""
    pairs = [(str(index), label) for index, (label, _) in enumerate(rows)]
    engine = ScriptedEngine(respond=lambda request: rows[int(request.prompt.user_text())][1])
    async with Client(engine) as client:
        return await client.evaluate(pairs, schema=schema, **options)


def with_probability(value, probability):
    text = json.dumps(value)
    return Delta(text=text, logprobs=(Logprob(0, text, math.log(probability)),))


async def test_scores_count_filled_fields_and_accuracy_all():
    report = await report_for(
        str | None,
        *[("Ann", '"Ann"')] * 3,
        ("Ann", '"Bob"'),
        (None, '"Bob"'),
        *[("Ann", "null")] * 2,
        (None, "null"),
    )
    assert (report.precision, report.recall, report.accuracy) == (3 / 5, 3 / 6, 4 / 8)
    assert report.f1 == pytest.approx(6 / 11)
    assert report.fields[""].f1 == report.f1


async def test_items_are_paired_by_likeness_and_not_by_order():
    label = Order(
        customer="Ann",
        items=[Item(name="lamp", count=2), Item(name="rug"), Item(name="x", count=9)],
    )
    reply = {"customer": "ann.", "items": [{"name": "rug"}, {"name": "lamp", "count": 3}]}
    report = await report_for(Order, (label, reply))
    assert {name: (each.precision, each.recall) for name, each in report.fields.items()} == {
        "/customer": (1, 1),
        "/items/*/name": (1, 2 / 3),
        "/items/*/count": (1 / 2, 1 / 3),
    }
    assert {(each.expected, each.actual) for each in report.mistakes} == {
        (2, 3),
        ("x", None),
        (9, None),
    }


@pytest.mark.parametrize(
    ("schema", "label", "reply", "f1"),
    [
        (list[str], ["a", "b", "a"], ["a", "a", "b"], 1),
        (list[str], ["a", "b"], ["a", "a", "b"], 0.8),
        (list[str], [], [], 1),
        (tuple[int, int], (1, 2), [2, 1], 0),
        (float, 12, "12.0", 1),
        (bool | int, True, "1", 0),
        (bool, False, "false", 1),
        (str, "NO.54, Jalan  Ipoh.", '"no. 54 JALAN IPOH"', 1),
        (str, "-5", '"5"', 0),
        (str, "1.5", '"1,5"', 0),
        (str, "-$5.00", '"$5.00"', 0),
        (str, ".5", '"5"', 0),
        (str, "東京 都", '"東京都"', 1),
        (Literal["A", "A-"], "A-", '"A"', 0),
        (list[Literal["mW", "MW"]], ["mW", "MW"], ["MW", "mW"], 1),
        (list[Decimal], ["12.50"], ["12.5"], 1),
        (list[str], [], [""], 1),
        (Stamped, {"name": "a"}, {"name": "a"}, 1),
        (str, "C++", '"C"', 0),
        (Quote, "not in the prompt", '"0"', 0),
        (Choice(["a", "A"]), "a", "A", 0),
        (dict[str, int] | int, {"a": 1}, "1", 0),
        (None, "Paris", "paris.", 1),
    ],
)
async def test_what_counts_as_the_same(schema, label, reply, f1):
    assert (await report_for(schema, (label, reply))).f1 == f1


SAME = [
    ("Café", "Cafe\u0301"),
    ("don’t", "don't"),
    ("東京", "東京。"),
    ("「東京」", "東京"),
    ("दिल्ली।", "दिल्ली"),
    ("مصر؟", "مصر،"),
    ("“Hello,” she said…", "Hello she said"),
    ("ＡＢＣ１２", "abc12"),
    ("−5", "-5"),
    ("Straße", "STRASSE"),
    ("well-known", "well known"),
    ("SDN.BHD.", "Sdn. Bhd"),
    ("Acme (UK) - Leeds", "Acme UK, Leeds"),
    ("(555) 123-4567", "555 123 4567"),
    ('"12"', "12"),
    ("Write to a.b@x.com.", "write to a.b@x.com"),
]
DIFFERENT = [
    ("O-", "O"),
    ("O-", "O+"),
    ("O −", "O"),
    ("(45.20)", "45.20"),
    ("($45.20)", "$45.20"),
    ("(45.20 EUR)", "45.20 EUR"),
    ("(RM45.20)", "RM45.20"),
    ("(1 200)", "1 200"),
    ("my-site.com", "mysite.com"),
    ("45.20-", "45.20"),
    ("a.b@x.com", "ab@x.com"),
    ("a-b@x.com", "ab@x.com"),
    ("https://x.com/a-b?c", "https://x.com/abc"),
    ("a.txt", "atxt"),
    ("we'll", "well"),
    ("5'", '5"'),
    ("10:30", "10.30"),
    ("10²", "102"),
    ("1 2", "12"),
    ("résumé", "resume"),
    ("?", "!"),
]


@pytest.mark.parametrize(("label", "reply"), SAME + DIFFERENT)
async def test_only_what_carries_no_meaning_is_ignored(label, reply):
    rows = [(label, json.dumps(reply)), (reply, json.dumps(label))]
    assert (await report_for(str, *rows)).f1 == ((label, reply) in SAME)


async def test_a_long_list_is_paired_in_any_order():
    label = [{"name": f"item {n}", "count": n % 3} for n in range(1000)]
    reply = [{**item, "name": item["name"].upper()} for item in reversed(label)]
    assert (await report_for(list[Item], (label, reply), max_tokens=20_000)).f1 == 1


async def test_a_failed_row_is_wrong_and_comes_first():
    report = await report_for(
        str | None,
        ("a", with_probability("b", 0.2)),
        ("a", with_probability("c", 0.9)),
        (None, RequestError("Too long.")),
        ("a", '"a"'),
    )
    assert [each.index for each in report.mistakes] == [2, 1, 0]
    assert report.accuracy == 1 / 4
    assert "RequestError: Too long." in str(report)


async def test_a_threshold_needs_enough_rows_and_the_report_says_how_many():
    sure, unsure = ("a", with_probability("a", 0.9)), ("a", with_probability("b", 0.5))
    report = await report_for(str, *[sure] * 30, *[unsure] * 10)
    thresholds = [report.threshold(precision=goal) for goal in (1, 0.95, 0.9, 0.6)]
    assert thresholds == pytest.approx([math.inf, math.inf, 0.9, 0.5])
    assert report.threshold(0.9, confidence=0.99) == math.inf
    assert re.search(r"90% +0\.9\d* +75%\n95% +needs about 30 more rows", str(report))
    one = await report_for(str, sure)
    assert one.threshold(0.9) == math.inf
    assert re.search(r"99% +needs about 2\d0 more rows", str(one))
    assert "never" in str(await report_for(str, unsure))
    with pytest.raises(ConfigError, match="`confidence`"):
        report.threshold(0.9, confidence=90)
    with pytest.raises(ConfigError, match="at most 1"):
        report.threshold(precision=95)
    with pytest.raises(ConfigError, match="evidence=False"):
        (await report_for(str, ("a", '"a"'), evidence=False)).threshold(precision=0.9)


async def test_a_probability_follows_its_value_into_a_set():
    tokens = [("[9,", 0.2), (" 1]", 0.8)]
    reply = Delta(text="[9, 1]", logprobs=tuple(Logprob(0, t, math.log(p)) for t, p in tokens))
    (mistake,) = (await report_for(set[int], ([1], reply))).mistakes
    assert (mistake.actual, mistake.probability) == (9, pytest.approx(0.2))


async def test_a_notebook_gets_a_curve_and_escaped_text():
    report = await report_for(str, ("a", '"<script>\\u001b"'), ("a", '"a"'))
    html = report._repr_html_()
    assert "<polyline" in html
    assert "&lt;script&gt;" in html
    assert "<script>" not in html


async def test_bad_pairs_are_refused_before_the_model_runs():
    async with Client(engine := ScriptedEngine()) as client:
        with pytest.raises(ConfigError, match="`pairs` is empty"):
            await client.evaluate([], schema=int)
        pairs = [("a", {"customer": None}), ("b", {"customer": None, "items": [{}]})]
        with pytest.raises(ConfigError, match=r"pair 1 .* items\.0\.name"):
            await client.evaluate(pairs, schema=Order)
    assert engine.requests == []


async def test_a_wrong_null_makes_its_row_wrong():
    def row(label, reply, probability):
        return {"customer": label}, with_probability({"customer": reply}, probability)

    right, missed = row("Ann", "Ann", 0.9), row("Ann", None, 0.5)
    failed = ({"customer": None}, RequestError("Too long."))
    report = await report_for(Order, *[right] * 30, *[missed] * 19, failed)
    assert report.precision == 1
    assert report.threshold(0.9, rows=True) == pytest.approx(0.9)
    assert report.threshold(0.4, rows=True) == pytest.approx(0.5)
    assert re.search(r"Wholly right +Share\n50 +30 +0.60", str(report))
    assert re.search(r"whole rows.*\n80% +0\.9\d* +60%", str(report))
    assert "whole rows accepted" in report._repr_html_()
    with pytest.raises(ConfigError, match="`rows` must be True or False"):
        report.threshold(0.9, rows=50)


async def test_a_row_threshold_keeps_its_promise_on_new_rows():
    """A row of probability p is right with chance 0.6 + 0.4 p: from t up, that is 0.8 + 0.2 t."""
    rng = random.Random(0)
    thresholds = []
    for _ in range(200):
        probabilities = [rng.random() for _ in range(300)]
        judgements = []
        for index, probability in enumerate(probabilities):
            is_right = rng.random() < 0.6 + 0.4 * probability
            judge = partial(Judgement, index=index, prompt="", probability=1.0)
            judgements += [
                judge(field="/a", expected=1, actual=1, is_right=True),
                judge(field="/b", expected=None if is_right else 1, actual=None, is_right=is_right),
            ]
        report = Report._from(judgements, probabilities, (), has_evidence=True)
        thresholds.append(report.threshold(0.9, rows=True))
    assert sum(0.8 + 0.2 * each < 0.9 for each in thresholds) <= 0.1 * 200
    assert sum(each < 1 for each in thresholds) > 100


def texts_sent(engine):
    """Map each row's prompt to the prompts of the examples that it was shown."""
    users = (
        [message["content"] for message in request.prompt.messages if message["role"] == "user"]
        for request in engine.requests
    )
    return {texts[-1]: sorted(texts[:-1]) for texts in users}


@pytest.mark.parametrize("pool", [list, partial(Examples, k=2)])
async def test_a_row_is_left_out_of_its_own_examples(pool):
    as_messages = [{"role": "user", "content": "red fox"}]
    pairs = [("red fox", 1), (as_messages, 1), ("red hen", 2), ("blue jay", 3)]
    async with Client(engine := ScriptedEngine(respond=lambda _: "1")) as client:
        await client.evaluate(pairs, schema=int, examples=pool(pairs))
        assert texts_sent(engine)["red fox"] == ["blue jay", "red hen"]
        assert "red hen" not in texts_sent(engine)["red hen"]
        await client.evaluate([("alone", 1)], schema=int, examples=pool([("alone", 1)]))
        assert texts_sent(engine)["alone"] == []


async def test_a_row_has_no_vote_on_its_own_label():
    pairs = [("red fox", "a"), ("red fox", "a"), ("red hen", "b"), ("blue jay", "b")]
    async with Client(engine := ScriptedEngine("a")) as client:
        await client.evaluate(pairs[:1], schema=Choice(["a", "b"]), examples=Examples(pairs))
    assert engine.requests[0].labels["a"] < engine.requests[0].labels["b"]


async def test_a_pool_is_checked_once_and_not_for_each_row():
    checks = []
    schema = Annotated[int, AfterValidator(lambda value: checks.append(value) or value)]
    pairs = [(f"row {index}", index) for index in range(60)]
    async with Client(ScriptedEngine(respond=lambda _: "1")) as client:
        await client.evaluate(pairs, schema=schema, examples=Examples(pairs, k=1))
    assert len(checks) < 20 * len(pairs)


def test_prompts_with_the_same_text_differ_by_their_images():
    first, again, other = (["Read it.", Image(data)] for data in (b"1", b"1", b"2"))
    assert prompt_key(first) == prompt_key(again) != prompt_key(other)
