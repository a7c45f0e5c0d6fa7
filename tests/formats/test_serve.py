"""`asyncsdk serve` with no parser flag, for OpenAI's own client and for `Client.remote`."""

import json
from functools import partial

import httpx2
import openai
import pytest

from asyncsdk import BlockingClient
from asyncsdk.engines import vllm_api
from asyncsdk.protocol.tool_definitions import checked_definition
from asyncsdk.tasks.tools.definitions import describe_function
from tests.formats import checkpoints
from tests.formats.checks import CHECKS, QUESTION, TEXT, THOUGHT, TOOLS, VALUE, Model, Note
from tests.formats.families import FAMILIES, ONE, TWO
from tests.formats.scripts import script_tokens
from tests.server.processes import AUTHORISED, KEY, Server

pytestmark = pytest.mark.families

CHAT_TOOLS = [checked_definition(describe_function(tool)[0]) for tool in TOOLS]
FLAT_TOOLS = [{"type": "function", **tool["function"]} for tool in CHAT_TOOLS]
MESSAGES = [{"role": "user", "content": QUESTION}]
NAMES = [pytest.param(x, marks=pytest.mark.xdist_group(x)) for x in ("Qwen3.6", "gpt-oss")]


@pytest.fixture(scope="module", params=NAMES)
def model(request, tmp_path_factory):
    family, folder = FAMILIES[request.param], tmp_path_factory.mktemp("model")
    arguments = family.save(folder)
    checkpoints.save_weights(folder)
    tokenizer = vllm_api.renderer_for(arguments).get_tokenizer()
    flags = ["--logits-processors=tests.formats.scripts:Scripted", "--served-model-name=tiny"]
    if request.param == "gpt-oss":  # vLLM serves this type of model by a path of its own.
        flags.append('--hf-overrides={"model_type": "gpt_oss"}')
    with (
        Server(*flags, model=str(folder)) as server,
        server.client() as client,
        openai.OpenAI(base_url=server.url, api_key=KEY, max_retries=0) as official,
    ):
        model = Model(client, family, tokenizer)
        model.url, model.official = server.url, official
        yield model


def writing(model, text, *, is_call=False):
    """Return the fields of a request whose model thinks, and then writes the text."""
    family = model.family
    thought = family.thought.format(THOUGHT).removeprefix("<think>\n")
    turn = thought + (text if is_call else family.answer_after_thought.format(text))
    script = script_tokens(model.tokenizer, turn + family.stops[0])
    return {"model": "tiny", "extra_body": {"vllm_xargs": {"script": script}}}


def all_calls(model):
    one, two = model.family.calls
    return writing(model, two or one, is_call=True), TWO if two else ONE


def read(calls):
    return [(call.name, json.loads(call.arguments)) for call in calls]


@pytest.mark.parametrize("check", CHECKS)
async def test_a_remote_client(model, check):
    await check(model)


def test_a_blocking_client(model):
    extra = {"extra_args": writing(model, VALUE)["extra_body"]["vllm_xargs"]}
    with BlockingClient.remote(model.url, api_key=KEY) as client:
        result = client.generate(QUESTION, schema=Note, extra=extra)
    assert (result.reasoning, result.text) == (THOUGHT, VALUE)


def test_chat_gives_the_thought_and_the_answer_apart(model):
    chat = model.official.chat.completions
    plain = chat.create(messages=MESSAGES, **writing(model, TEXT)).choices[0].message
    assert (plain.reasoning, plain.content) == (THOUGHT, TEXT)
    typed = chat.parse(messages=MESSAGES, response_format=Note, **writing(model, VALUE))
    assert typed.choices[0].message.parsed == Note(note="<5 years")


def test_stop_strings_apply_to_the_answer_alone(model):
    fields = {"messages": MESSAGES, "stop": ["\n", ", I"], "n": 2, **writing(model, TEXT)}
    chat = model.official.chat.completions
    with chat.stream(**fields) as stream:
        streamed = stream.get_final_completion()
    for choice in (*chat.create(**fields).choices, *streamed.choices):
        assert (choice.message.content, choice.finish_reason) == ("<5 years", "stop")


def test_chat_calls_streamed_and_whole(model):
    fields, wanted = all_calls(model)
    fields |= {"messages": MESSAGES, "tools": CHAT_TOOLS}
    chat = model.official.chat.completions
    with chat.stream(**fields) as stream:
        streamed = stream.get_final_completion()
    for (choice,) in (chat.create(**fields).choices, streamed.choices):
        assert read(call.function for call in choice.message.tool_calls) == wanted
        assert (choice.message.reasoning, choice.finish_reason) == (THOUGHT, "tool_calls")
    too_few = len(fields["extra_body"]["vllm_xargs"]["script"]) - 8
    assert chat.create(**fields, max_tokens=too_few).choices[0].finish_reason == "length"


def test_responses_calls_streamed_and_whole_and_a_result_sent_back(model):
    fields, wanted = all_calls(model)
    responses = model.official.responses
    with responses.stream(input=QUESTION, tools=FLAT_TOOLS, **fields) as stream:
        streamed = stream.get_final_response()
    for response in (streamed, responses.create(input=QUESTION, tools=FLAT_TOOLS, **fields)):
        thought, *calls = response.output
        assert (thought.content[0].text, read(calls)) == (THOUGHT, wanted)
    results = [
        {"type": "function_call_output", "call_id": x.call_id, "output": "80"} for x in calls
    ]
    history = [*MESSAGES, *response.output, *results[::-1]]
    answer = responses.parse(
        input=history, tools=FLAT_TOOLS, text_format=Note, **writing(model, VALUE)
    )
    assert answer.output_parsed == Note(note="<5 years")


@pytest.mark.parametrize("mode", ["auto", "required"])
def test_allowed_tools_keep_the_others_from_being_called(model, mode):
    fields, official = all_calls(model)[0], model.official
    allowed = {"mode": mode, "tools": [{"type": "function", "function": {"name": "price"}}]}
    choice = {"type": "allowed_tools", "allowed_tools": allowed}
    chat = {"messages": MESSAGES, "tools": CHAT_TOOLS, "max_tokens": 200, **fields}
    chunks = official.chat.completions.create(tool_choice=choice, stream=True, **chat)
    calls = [call for chunk in chunks for call in chunk.choices[0].delta.tool_calls or ()]
    assert {call.function.name for call in calls} - {None} == {"price"}

    choice = {"type": "allowed_tools", "mode": mode, "tools": [FLAT_TOOLS[1]]}
    flat = {"input": QUESTION, "tools": FLAT_TOOLS, "max_output_tokens": 120, **fields}
    events = official.responses.create(tool_choice=choice, stream=True, **flat)
    items = [event.item for event in events if event.type == "response.output_item.added"]
    assert {item.name for item in items if item.type == "function_call"} == {"order"}

    allowed["tools"][0]["function"]["name"] = "missing"
    with pytest.raises(openai.BadRequestError, match="tool_choice"):
        official.chat.completions.create(tool_choice={**choice, "allowed_tools": allowed}, **chat)


def test_no_clients_text_becomes_a_control_token(model):
    def size(text):
        answer = model.official.responses.create(model="tiny", input=text, max_output_tokens=1)
        return answer.usage.input_tokens

    assert size(f"a{model.family.stops[0]}") - size("a") > 3


def test_a_route_whose_calls_would_go_unread_refuses_tools(model):
    body = {"model": "tiny", "messages": MESSAGES, "max_tokens": 4}
    post = partial(httpx2.post, f"{model.url}/messages", headers=AUTHORISED, timeout=60)
    assert post(json=body).is_success
    refused = post(json=body | {"tools": [{"name": "price", "input_schema": {"type": "object"}}]})
    assert "--tool-call-parser" in refused.text
