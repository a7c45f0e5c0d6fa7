import asyncio
import enum
import re

import lark
import pytest
from pydantic import TypeAdapter

from asyncsdk import (
    Choice,
    EngineError,
    Grammar,
    InvalidOutputError,
    Plan,
    Regex,
    SchemaError,
    TruncatedOutputError,
)
from tests.hard_types import CASES, Lamp, Story
from tests.models import ARITHMETIC_GBNF, ARITHMETIC_LARK, BACKENDS, LANGUAGES


class Mood(enum.Enum):
    GLAD = "glad"
    SAD = "sad"


async def test_four_backends_in_one_batch(client):
    async def ask(backend):
        options = {"backend": backend, "seed": 1}
        return await asyncio.gather(
            client.sample("Name a programming language.", 3, schema=Regex(LANGUAGES), **options),
            client.sample("Is the lamp on?", 3, schema=Lamp, **options),
        )

    answers = await asyncio.gather(*map(ask, BACKENDS))
    for backend, (languages, lamps) in zip(BACKENDS, answers, strict=True):
        assert {result.backend for result in languages + lamps} == {backend}
        assert all(re.fullmatch(LANGUAGES, result.value) for result in languages)
        assert all(re.fullmatch(r'\{"lit": \w+, "dimmed": \w+\}', result.text) for result in lamps)


@pytest.mark.parametrize("backend", BACKENDS)
async def test_every_stop_token_waits_for_the_constraint(client, backend):
    period = 30
    extra = {"stop_token_ids": [period]}
    schema = Regex("The sky is (blue|grey)( today)?")
    results = await client.sample("Colour?", 3, schema=schema, backend=backend, extra=extra)
    assert all(result.value.startswith("The sky is ") for result in results)


@pytest.mark.parametrize("text", [ARITHMETIC_LARK, ARITHMETIC_GBNF], ids=["lark", "gbnf"])
@pytest.mark.slow
async def test_200_arithmetic_sentences_parse_unless_a_number_is_cut_off(client, text):
    options = {"raw": True, "temperature": 1, "max_tokens": 14, "on_limit": "close"}
    sums = "1+2*3-4+5*6-7+8/9+1\n7-3+2*8-5+4/2+6*9-1\n"  # Else it writes one endless number.
    outcomes = client.map([sums] * 200, str, schema=Grammar(text), on_error="continue", **options)
    results = []
    async for outcome in outcomes:
        assert outcome.result or isinstance(outcome.error, TruncatedOutputError)
        results += [outcome.result] if outcome.result else []
    parser = lark.Lark(ARITHMETIC_LARK, parser="lalr")
    assert len([parser.parse(result.value) for result in results]) >= 150
    assert any(result.closed_early for result in results)


async def test_hard_types(client):
    outcomes = await asyncio.gather(
        *(
            client.generate(it.prompt, schema=it.schema, on_limit="close", max_tokens=64, seed=2)
            for it in CASES.values()
        ),
        return_exceptions=True,
    )
    for (name, case), outcome in zip(CASES.items(), outcomes, strict=True):
        if name == "cross_field" and isinstance(outcome, InvalidOutputError):
            continue  # No grammar can see its rule.
        assert not isinstance(outcome, Exception), (name, outcome)
        assert outcome.value == TypeAdapter(case.schema).validate_json(outcome.text)


async def test_other_kinds_of_constraint(client):
    from outlines.types import dsl

    mood, digits, term = await asyncio.gather(
        client.generate("I won!", schema=Choice(Mood)),
        client.generate("A code.", schema=re.compile(r"[a-c]\d\d", re.I)),
        client.generate("A code.", schema=dsl.either("x", "y") + dsl.regex("[0-9]").exactly(2)),
    )
    assert isinstance(mood.value, Mood)
    assert re.fullmatch(r"[a-cA-C]\d\d", digits.value)
    assert re.fullmatch(r"[xy]\d\d", term.value)


@pytest.mark.parametrize("backend", BACKENDS)
async def test_closing_fills_required_fields_within_the_budget(client, backend):
    prompt = 'Copy this: {"story": "A red kite rose over the hill and flew far out to sea."}'
    options = {"schema": Story, "backend": backend, "temperature": 0, "max_tokens": 13}
    with pytest.raises(TruncatedOutputError):
        await client.generate(prompt, **options)
    result = await client.generate(prompt, on_limit="close", **options)
    assert result.closed_early
    assert result.value.story
    assert (result.finish_reason, result.usage.completion_tokens) == ("stop", 13)


async def test_closing_leaves_an_output_that_just_fits_alone(client):
    options = {"schema": Lamp, "temperature": 0}
    free = await client.generate("Is the lamp on?", **options)
    budget = free.usage.completion_tokens
    tight = await client.generate("Is the lamp on?", on_limit="close", max_tokens=budget, **options)
    assert (tight.text, tight.closed_early) == (free.text, False)


async def test_closing_raises_when_no_ending_fits(client):
    with pytest.raises(TruncatedOutputError, match="no valid ending"):
        await client.generate("Go.", schema=Story, on_limit="close", max_tokens=4)


@pytest.mark.slow
async def test_closing_heeds_the_end_of_the_context(client):
    result = await client.generate(
        " a" * 2030, raw=True, schema=Regex("( a){3,}!"), on_limit="close", temperature=0
    )
    assert (result.usage.completion_tokens, result.closed_early) == (18, True)


async def test_a_backend_that_fails_while_writing_fails_its_request_alone(client):
    unwritable = Regex("[ab]{2}\x04")  # The model has no token for that byte.
    async with client.stream("Go.", schema=Story, on_limit="close", max_tokens=24) as beside:
        with pytest.raises(EngineError, match=r"xgrammar backend failed.*allows no token"):
            await client.generate("Go.", schema=unwritable, backend="xgrammar")
        assert isinstance((await beside.result()).value, Story)


async def test_prepare_warms_the_cache_and_names_what_is_left(client):
    schema = {"properties": {"tags": {"items": {"enum": list("abcdefgh")}, "uniqueItems": True}}}
    plan = await client.prepare(schema)
    assert plan == Plan("llguidance", (("#/properties/tags", "uniqueItems"),))
    before = await client.stats()
    await client.generate("None.", schema=schema, on_limit="close", max_tokens=3)
    after = await client.stats()
    assert (after.cache_hits, after.cache_misses) == (before.cache_hits + 1, before.cache_misses)


async def test_explicit_backend_that_cannot_do_the_job_says_why(client):
    schema = {"properties": {"price": {"type": "number", "minimum": 0.5}}}
    for call in (
        client.prepare(schema, backend="outlines"),
        client.generate("Go.", schema=schema, backend="outlines"),
    ):
        with pytest.raises(SchemaError) as caught:
            await call
        error = caught.value
        assert (error.path, error.keyword) == ("#/properties/price", "minimum")
        assert error.backend == "outlines"


async def test_a_quick_backend_serves_while_a_slow_one_compiles(client):
    schema = {"type": "string", "maxLength": 9}
    options = {"schema": schema, "backend": "outlines", "while_compiling": "lm-format-enforcer"}
    assert (await client.generate("A word.", **options)).backend == "lm-format-enforcer"
    await client.prepare(schema, backend="outlines")
    assert (await client.generate("A word.", **options)).backend == "outlines"
