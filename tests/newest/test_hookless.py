"""The newest vLLM's stock structured output, in place of a hook that does not fit."""

import re

import pytest

from asyncsdk import EngineStartError, Grammar, LoRA, Regex, RequestError
from asyncsdk.support import vllm_versions
from tests.adapters import random_weights, save_adapter
from tests.hard_types import Lamp
from tests.models import LANGUAGES
from tests.newest.clients import weightless_client
from tests.plugins import vllm_plugin

pytestmark = pytest.mark.newest


async def test_a_hook_that_cannot_be_imported_gives_way_to_the_default_backend(tmp_path):
    client = weightless_client(defaults={"backend": "xgrammar"}, enable_lora=True)
    with (
        vllm_plugin(tmp_path, "general", "tests.plugins:rename_an_internal"),
        pytest.warns(RuntimeWarning, match=f"vLLM {vllm_versions.NEWEST}.*StructuredOutputGrammar"),
    ):
        await client.start()
    async with client:
        results = await client.sample("Go.", 4, schema=Regex(LANGUAGES))
        assert all(re.fullmatch(LANGUAGES, result.value) for result in results)
        assert {result.backend for result in results} == {"xgrammar"}
        pair = await client.generate("Go.", schema=Grammar('?start: "(" ("a" | "b") ")"'))
        assert pair.value in ("(a)", "(b)")

        adapter = LoRA(save_adapter(tmp_path / "adapter", random_weights(0)))
        assert isinstance((await client.generate("Go.", schema=Lamp, lora=adapter)).value, Lamp)
        (adapter.path / "adapter_config.json").write_text("{")
        with pytest.raises(RequestError, match="cannot be used"):
            await client.generate("Go.", lora=adapter)


async def test_a_hook_that_is_demanded_fails_the_start(tmp_path):
    with (
        vllm_plugin(tmp_path, "general", "tests.plugins:bypass_the_hook"),
        pytest.raises(EngineStartError, match="the hook did not guide its trial"),
    ):
        await weightless_client(hook=True).start()
