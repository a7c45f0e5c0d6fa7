"""The hook and the embedded engine, on the newest vLLM's real frontend, core and schedulers."""

import asyncio
import re

import pytest

from asyncsdk import Grammar, Regex, RequestError, SchemaError, TruncatedOutputError
from tests.hard_types import CASES, Story
from tests.models import ARITHMETIC_LARK, BACKENDS, LANGUAGES
from tests.newest.clients import weightless_client

pytestmark = pytest.mark.newest


@pytest.fixture(scope="module", params=["async scheduler", "plain scheduler with drafts"])
def client(request):
    drafts = "drafts" in request.param
    own = weightless_client(drafts=drafts, hook=True, extra={"async_scheduling": not drafts})
    asyncio.run(own.start())
    yield own
    asyncio.run(own.aclose())


async def test_four_backends_in_one_batch(client):
    calls = [client.sample("Go.", 4, schema=Regex(LANGUAGES), backend=it) for it in BACKENDS]
    for backend, results in zip(BACKENDS, await asyncio.gather(*calls), strict=True):
        assert all(re.fullmatch(LANGUAGES, result.value) for result in results)
        assert {result.backend for result in results} == {backend}


@pytest.mark.parametrize("backend", BACKENDS)
async def test_closing(client, backend):
    options = {"schema": Story, "backend": backend, "on_limit": "close", "max_tokens": 16}
    results = await client.sample("Go.", 8, **options)
    assert all(result.usage.completion_tokens <= 16 for result in results)
    assert any(result.closed_early for result in results)


async def test_hard_types_and_a_grammar(client):
    schemas = [case.schema for name, case in CASES.items() if name != "cross_field"]
    schemas.append(Grammar(ARITHMETIC_LARK))
    calls = [client.generate("Go.", schema=it, on_limit="close", max_tokens=48) for it in schemas]
    outcomes = await asyncio.gather(*calls, return_exceptions=True)
    ends = [type(each) if isinstance(each, Exception) else each.finish_reason for each in outcomes]
    assert set(ends) <= {"stop", TruncatedOutputError}  # Closing cuts no endless number short.
    assert ends.count("stop") >= 0.8 * len(ends)


async def test_errors_fail_alone(client):
    async with client.stream("Go.", max_tokens=200) as beside:
        with pytest.raises(SchemaError, match="outlines cannot enforce a grammar"):
            await client.generate("Go.", schema=Grammar(ARITHMETIC_LARK), backend="outlines")
        with pytest.raises(RequestError, match="too long"):
            await client.generate("word " * 2000)
        with pytest.raises(TruncatedOutputError):
            await client.generate("Go.", schema=Story, max_tokens=3)
        assert (await beside.result()).usage.completion_tokens == 200


async def test_break_aborts(client):
    async for _ in client.stream("Go.", schema=Regex("[0-9 ]{900}")):
        break
    assert (await client.stats()).in_flight == 0
    assert (await client.prepare(Story)).backend == "llguidance"


async def test_bad_words_that_exclude_a_whole_pattern_are_named(client):
    with pytest.raises(RequestError, match="`bad_words`"):
        await client.generate("Go.", schema=Regex("yes|no"), extra={"bad_words": ["yes", "no"]})


async def test_a_forced_ending_has_its_own_logprobs(client):
    from tests.newest.weightless import logprob_of

    ending = " and that is all there is to say"
    schemas = [Regex(f"[0-9]{{{digits}}}{ending}") for digits in (1, 2, 3) * 4]
    calls = [client.generate("Go.", schema=it, logprobs=0) for it in schemas]
    unscored = client.generate("Go.", schema=schemas[0])
    free = client.generate("Go.", logprobs=0, max_tokens=30)
    _, beside, *results = await asyncio.gather(unscored, free, *calls)
    assert [it.logprob for it in beside.logprobs] == [
        logprob_of(it.token_id) for it in beside.logprobs
    ]
    for result in results:
        assert "".join(it.token for it in result.logprobs).startswith(result.text)
        digits = len(result.text) - len(ending)  # Each is one token.
        is_appended = client._engine.args.drafts
        for at, entry in enumerate(result.logprobs):
            is_forced = is_appended and at >= digits
            assert entry.logprob == (0 if is_forced else logprob_of(entry.token_id))
