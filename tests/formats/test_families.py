"""Each family's format, through the renderer, the masks and the reader; and on a real engine."""

import asyncio
import json

import pytest
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.tool_parsers import ToolParserManager

from asyncsdk import Client
from asyncsdk.engines import vllm_api
from asyncsdk.protocol.tool_definitions import checked_definition
from asyncsdk.tasks.tools.definitions import describe_function
from tests.formats import checkpoints
from tests.formats.checks import CHECKS, TOOLS, Model
from tests.formats.families import FAMILIES, TWO
from tests.formats.scripts import MaskedEngine

pytestmark = pytest.mark.filterwarnings("ignore:This model's chat template shows no format")
NAMES = [pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in FAMILIES]
SCRIPTED = {"logits_processors": ["tests.formats.scripts:Scripted"]}


@pytest.fixture(scope="module", params=NAMES)
def model(request, tmp_path_factory):
    family = FAMILIES[request.param]
    engine = MaskedEngine(family.save(tmp_path_factory.mktemp("model")))
    client = asyncio.run(engine.client().start())
    yield Model(client, family, engine.core.renderer.get_tokenizer())
    asyncio.run(client.aclose())


@pytest.mark.parametrize("check", CHECKS)
async def test_with_no_engine(model, check):
    await check(model)


def test_vllms_own_parser_reads_the_same_calls_in_the_script(model):
    """This shows that the scripts are in the format that the family really has."""
    family = model.family
    if family.parser is None:
        pytest.skip("vLLM has no parser for this format that reads plain text.")
    request = ChatCompletionRequest(
        messages=[], tools=[checked_definition(describe_function(x)[0]) for x in TOOLS]
    )
    parser = ToolParserManager.get_tool_parser(family.parser)(model.tokenizer, request.tools)
    found = parser.extract_tool_calls(family.calls[1] or family.calls[0], request).tool_calls
    calls = [(call.function.name, json.loads(call.function.arguments)) for call in found]
    assert calls == TWO[: 2 if family.calls[1] else 1]


@pytest.mark.families
@pytest.mark.parametrize("name", FAMILIES)
async def test_on_a_real_engine(name, tmp_path):
    family = FAMILIES[name]
    arguments = family.save(tmp_path)
    checkpoints.save_weights(tmp_path)
    tokenizer = vllm_api.renderer_for(arguments).get_tokenizer()
    async with Client(**arguments, extra=SCRIPTED) as client:
        for check in CHECKS:
            await check(Model(client, family, tokenizer))
