"""The checks of a prompt, and the option `special_tokens`, that need no model."""

import pytest

from asyncsdk import Client, ConfigError, RequestError
from asyncsdk.testing import ScriptedEngine


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"content": [5]}, "Part 0 of message 1 must be a string or a mapping.*not int"),
        ({"content": ["a", None]}, "Part 1 of message 1 .*not NoneType"),
        ({"content": [["a"]]}, "Part 0 of message 1 .*not list"),
        ({"content": [{"type": ["text"]}]}, "'type' that is not a string"),
        ({"content": [{"type": "text"}]}, "its 'text' must be a string"),
        ({"content": [{"type": "text", "text": 5}]}, "its 'text' must be a string"),
        ({"content": [{"type": "text", "text": "\ud800"}]}, "not valid Unicode"),
        ({"content": 5, "tool_calls": [{}]}, "Message 1 needs a 'content'"),
        ({"tool_calls": 5}, "'tool_calls' of message 1 must be a list of mappings"),
        ({"tool_calls": ["f"]}, "'tool_calls' of message 1 must be a list of mappings"),
    ],
)
async def test_a_malformed_message_is_named(fields, message):
    async with Client(ScriptedEngine()) as client:
        with pytest.raises(RequestError, match=message):
            await client.generate([{"role": "user", "content": "Hi"}, {"role": "user", **fields}])


async def test_special_tokens_has_two_values():
    async with Client(ScriptedEngine()) as client:
        with pytest.raises(ConfigError, match="special_tokens"):
            await client.generate("Hi", special_tokens="strip")


async def test_only_keeping_special_tokens_changes_a_checkpoints_digest(tmp_path):
    async def restored(**options):
        outcomes = client.map(["Hi"], str, checkpoint=tmp_path / "job", **options)
        return [outcome.restored async for outcome in outcomes]

    async with Client(ScriptedEngine("a", "b")) as client:
        assert await restored() == [False]
        assert await restored(special_tokens="text") == [True]
        assert await restored(special_tokens="keep") == [False]
