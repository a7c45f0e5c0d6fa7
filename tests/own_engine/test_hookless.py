"""A real model, on a vLLM that takes the hook with no error and then never calls it."""

import asyncio
import re
import warnings

import pytest

from asyncsdk import (
    Choice,
    Client,
    ConfigError,
    Grammar,
    InvalidOutputError,
    Quote,
    Regex,
    RequestError,
    Rule,
    SchemaError,
    TruncatedOutputError,
)
from tests.hard_types import Lamp
from tests.models import LANGUAGES, SMALL
from tests.own_engine.thinker import END_OF_THINKING, thinking_tokenizer
from tests.plugins import vllm_plugin

pytestmark = pytest.mark.faults


@pytest.fixture(scope="module")
def warned():
    return []


@pytest.fixture(scope="module")
def client(tmp_path_factory, warned):
    own = Client(
        SMALL,
        tokenizer=thinking_tokenizer(tmp_path_factory.mktemp("tokenizer")),
        reasoning_parser="deepseek_r1",
        max_model_len=512,
        defaults={"temperature": 0, "thinking": False},
    )
    with (
        vllm_plugin(tmp_path_factory.mktemp("plugin"), "general", "tests.plugins:bypass_the_hook"),
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.simplefilter("always")
        asyncio.run(own.start())
        asyncio.run(own.generate("Yes?", schema=bool))
    warned.extend(str(it.message) for it in caught if it.category is RuntimeWarning)
    yield own
    asyncio.run(own.aclose())


def test_one_warning_gives_the_cause(client, warned):
    (message,) = warned
    assert "stock structured output" in message
    assert "did not guide its trial" in message


async def test_each_kind_of_constraint_holds(client):
    lamp, language, colour, lark, gbnf, ahead = await asyncio.gather(
        client.generate("Describe a lamp.", schema=Lamp),
        client.generate("Name a language.", schema=Regex(LANGUAGES)),
        client.generate("Name a colour.", schema=Choice(["red", "a/b"])),
        client.generate("Add.", schema=Grammar('?start: DIGIT "+" DIGIT\nDIGIT: /[0-9]/')),
        client.generate("Add.", schema=Grammar('root ::= [0-9] "+" [0-9]')),
        client.generate("A code.", schema=Regex("(?=.*7)[0-9]{3}")),
    )
    assert (type(lamp.value), lamp.backend) == (Lamp, "llguidance")
    assert "\n" not in lamp.text
    assert re.fullmatch(LANGUAGES, language.value)
    assert colour.value in ("red", "a/b")
    assert re.fullmatch(r"\d\+\d \d\+\d", f"{lark.value} {gbnf.value}")
    assert "7" in ahead.value


async def test_the_output_is_still_validated(client):
    never = {"type": "string", "maxLength": 2, "not": {"pattern": "^"}}
    assert (await client.prepare(never)).unenforced == (Rule("#", "not"),)
    with pytest.raises(InvalidOutputError):
        await client.generate("Say hi.", schema=never)
    with pytest.raises(TruncatedOutputError):
        await client.generate("Describe a lamp.", schema=Lamp, max_tokens=2)
    with pytest.raises(SchemaError):
        await client.generate("Go.", schema={"type": "integer", "minimum": 2, "maximum": 1})


@pytest.mark.parametrize(
    "options", [{"on_limit": "close"}, {"backend": "xgrammar"}, {"while_compiling": "llguidance"}]
)
async def test_what_needs_the_hook_is_refused(client, options):
    (name,) = options
    with pytest.raises(ConfigError, match=f"{name}.*needs the hook"):
        await client.generate("Yes?", schema=bool, **options)


async def test_the_constraint_starts_after_the_thinking(client):
    options = {"schema": Lamp, "thinking": True, "logprobs": 0}
    eager = {"logit_bias": {END_OF_THINKING: 100.0}}
    result = await client.generate("Is the lamp on?", extra=eager, **options)
    assert result.logprobs[0].token_id == END_OF_THINKING
    assert isinstance(result.value, Lamp)


async def test_figures_and_aborts(client):
    before = await client.stats()
    for _ in range(2):
        async for _ in client.stream("Count.", schema=Regex("[0-9 ]{300}")):
            assert (await client.stats()).in_flight == 1
            break
    after = await client.stats()
    assert after.in_flight == 0
    assert after.cache_misses == before.cache_misses + 1
    assert after.cache_hits == before.cache_hits + 1


async def test_what_would_corrupt_the_logprobs_of_others_is_refused(client):
    with pytest.raises(RequestError, match=r"logprob_token_ids.*other requests"):
        await client.generate("Hi", logprobs=1, extra={"logprob_token_ids": [5]})


async def test_quotes_are_enforced_and_scoring_is_refused(client):
    result = await client.generate("zq xv", schema=Quote, temperature=2, evidence=True)
    assert result.value in ("zq", "xv", "zq xv")
    with pytest.raises(ConfigError, match="Scoring labels needs"):
        await client.classify("Is it?", ["yes", "no"])
