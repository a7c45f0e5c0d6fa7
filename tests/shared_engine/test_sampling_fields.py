"""Each sampling parameter has its effect or fails alone, in a batch with drafts and other calls."""

import asyncio
import warnings

import pytest

from asyncsdk import AsyncSDKError, Regex
from tests.sampling_fields import BASE, COPY, FIELDS, fields_of_vllm

NEIGHBOURS = [
    (BASE | {"prompt": "1, 2, 3, 4, 5,", "max_tokens": 9}, " 6, 7, 8,"),  # It has few drafts.
    (BASE, COPY),
    (BASE | {"schema": Regex(r" beta gamma (delta|omega)\.")}, " beta gamma delta."),
]


async def run(client, options):
    options = dict(options)
    try:
        async with client.stream(options.pop("prompt"), timeout=120, **options) as stream:
            deltas = [delta async for delta in stream]
            return await stream.result(), deltas
    except AsyncSDKError as error:
        return error


@pytest.fixture(scope="module", autouse=True)
def _cached_prompt(client):
    asyncio.run(run(client, BASE))


def test_the_table_has_every_field():
    assert FIELDS.keys() == fields_of_vllm()


@pytest.mark.parametrize("field", FIELDS)
async def test_field_acts_on_its_own_request_only(client, field):
    cases = FIELDS[field]
    beside = [options | {"logprobs": 2} for options, _ in NEIGHBOURS]
    batch = [*beside, *(case.options(field) for case in cases)]
    with warnings.catch_warnings(record=True, action="always") as caught:
        outcomes = await asyncio.gather(*(run(client, options) for options in batch))

    for (_, text), (result, _) in zip(NEIGHBOURS, outcomes, strict=False):
        assert result.text == text
        assert all(entry.top[0].token_id == entry.token_id for entry in result.logprobs)
        assert len(result.logprobs) == result.usage.completion_tokens
    for case, outcome in zip(cases, outcomes[len(beside) :], strict=True):
        assert as_expected(field, case.outcome, outcome), f"{case!r:.200} gave {outcome!r:.600}"
    warned = [entry for entry in caught if f"`{field}`" in str(entry.message)]
    assert len(warned) == [case.outcome for case in cases].count(UserWarning)


def as_expected(field, expected, outcome):
    if isinstance(outcome, Exception):
        return (
            isinstance(expected, tuple) and isinstance(outcome, expected) and field in str(outcome)
        )
    result, deltas = outcome
    if expected is UserWarning:  # Scoring the prompt would have skipped the cache.
        return result.text == COPY and result.usage.cached_tokens > 0
    return callable(expected) and expected(result, deltas)
