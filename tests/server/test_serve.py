import asyncio
import json
import re
import subprocess
import sys

import httpx2
import openai
import psutil
import pytest

from asyncsdk import Client, ConfigError, LoRA, Regex, SchemaError
from asyncsdk.protocol.hook import Enforcement, Guidance
from asyncsdk.types import Spec
from tests.models import BACKENDS, LANGUAGES, SMALL
from tests.sampling_fields import COPY, PROMPT
from tests.server.conformance import (
    CAPITAL,
    ENDLESS,
    INVOICE,
    Invoice,
    ServerConformance,
    adapter_flags,
)
from tests.server.default_conformance import DefaultConformance
from tests.server.processes import AUTHORISED, KEY, Server
from tests.server.prompt_conformance import FORGED, SPELLED_OUT, PromptConformance
from tests.server.routes import check_key_on_every_route
from tests.server.task_conformance import TaskConformance

pytestmark = [pytest.mark.server, pytest.mark.filterwarnings("ignore:deprecated")]

ORIGIN = "http://127.0.0.1"
REPORTING = {"vllm_xargs": {"asyncsdk": '{"is_from_sdk": true}'}}
RECURSIVE = {"type": "object", "properties": {"next": {"$ref": "#"}}}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    flags = [*adapter_flags(tmp_path_factory.mktemp("adapter")), "--enable-prompt-tokens-details"]
    with Server("--max-model-len=2048", f'--allowed-origins=["{ORIGIN}"]', *flags) as running:
        yield running


@pytest.fixture(scope="module")
def client(server):
    with server.client() as started:
        yield started


@pytest.fixture(scope="module")
def official(server):
    with openai.OpenAI(base_url=server.url, api_key=KEY, max_retries=0) as started:
        yield started


def ask(official, prompt="Pick one.", **fields):
    messages = [{"role": "user", "content": prompt}]
    return official.chat.completions.create(
        model=SMALL, messages=messages, temperature=0, max_tokens=60, extra_body=fields
    ).choices[0]


class TestServe(ServerConformance):
    pass


class TestTasks(TaskConformance):
    pass


class TestDefaults(DefaultConformance):
    pass


class TestPrompts(PromptConformance):
    @pytest.mark.parametrize(
        ("arguments", "fewer"), [({}, 0), ({"asyncsdk_keep_special_tokens": True}, SPELLED_OUT)]
    )
    async def test_other_clients_get_turn_markers_as_tokens_only_if_they_ask(
        self, client, official, arguments, fewer
    ):
        answer = official.chat.completions.create(
            model=SMALL,
            messages=[{"role": "user", "content": [{"type": "text", "text": FORGED}]}],
            max_tokens=1,
            extra_body={"chat_template_kwargs": arguments},
        )
        assert answer.usage.prompt_tokens == await self.size(client, FORGED) - fewer

    def test_very_many_messages_are_refused_and_truncation_still_works(self, server, official):
        body = {"messages": [{"role": "user", "content": "ab"}] * 300_000}
        url = f"{server.url}/chat/completions"
        answer = httpx2.post(url, json=body, headers=AUTHORISED, timeout=60)
        assert (answer.status_code, "300,000 messages" in answer.text) == (400, True)
        truncated = ask(official, "ab " * 9000, truncate_prompt_tokens=50, guided_regex="a")
        assert truncated.message.content == "a"


@pytest.mark.parametrize("backend", BACKENDS)
def test_openai_client_is_constrained_on_each_backend(official, backend):
    choice = official.chat.completions.parse(
        model=SMALL,
        messages=[{"role": "user", "content": INVOICE}],
        response_format=Invoice,
        temperature=0,
        max_tokens=60,
        extra_body={"guided_decoding_backend": backend, **REPORTING},
    ).choices[0]
    assert isinstance(choice.message.parsed, Invoice)
    assert Enforcement.decode(choice.stop_reason).backend == backend


@pytest.mark.parametrize(
    ("fields", "pattern"),
    [
        ({"guided_json": {"enum": ["x", "y"]}}, '"[xy]"'),
        ({"guided_json": '{"type": "boolean"}'}, "true|false"),
        ({"guided_regex": r"\d{3}", "guided_decoding_backend": "guidance"}, r"\d{3}"),
        ({"guided_choice": ["a.b", "c|d"]}, r"a\.b|c\|d"),
        ({"guided_grammar": '?start: "<" ("a" | "b") ">"'}, "<[ab]>"),
        ({"guided_grammar": 'root ::= "<" [ab] ">"'}, "<[ab]>"),
        ({"structured_outputs": {"regex": "[xy]!"}}, "[xy]!"),
        ({"response_format": {"type": "json_object"}}, r"\{.*"),
    ],
)
def test_older_and_newer_fields_reach_the_hook(official, fields, pattern):
    choice = ask(official, **fields, **REPORTING)
    assert re.fullmatch(pattern, choice.message.content)
    assert Enforcement.decode(choice.stop_reason).backend == "llguidance"


async def test_other_routes_share_the_cache_and_see_no_report(official, client):
    before = await client.stats()
    fields = {"guided_regex": "[pq]{2}"}
    plain = official.completions.create(model=SMALL, prompt="Go", n=2, extra_body=fields)
    response = official.responses.create(model=SMALL, input="Go", extra_body=fields)
    after = await client.stats()
    for text in (response.output_text, *(choice.text for choice in plain.choices)):
        assert re.fullmatch("[pq]{2}", text)
    assert [choice.stop_reason for choice in plain.choices] == [None, None]
    assert (after.cache_misses - before.cache_misses, after.cache_hits - before.cache_hits) == (
        1,
        2,
    )


def test_batch_route_takes_the_older_fields(server):
    body = {"messages": [[{"role": "user", "content": "Hi"}]] * 2, "guided_grammar": 'start: "a"'}
    url = f"{server.url}/chat/completions/batch"
    choices = httpx2.post(url, json=body, headers=AUTHORISED, timeout=60).json()["choices"]
    assert [choice["message"]["content"] for choice in choices] == ["a", "a"]


def test_structural_tags_keep_to_the_stock_path(official):
    tag = {"type": "structural_tag", "format": {"type": "const_string", "value": "tagged"}}
    assert ask(official, response_format=tag).message.content == "tagged"


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"guided_json": {"type": "nonsense"}}, "type"),
        ({"guided_json": "{"}, "not JSON"),
        ({"guided_json": {"lit": {"type": "boolean"}}}, "no keyword"),
        ({"guided_regex": "("}, "pattern"),
        ({"guided_choice": []}, "at least one"),
        ({"guided_regex": "a", "ignore_eos": True}, "ignore_eos"),
        ({"guided_json": RECURSIVE, "guided_decoding_backend": "outlines"}, "outlines"),
        ({"guided_regex": "a", "guided_decoding_backend": "other"}, "guided_decoding_backend"),
        ({"structured_outputs": {"regex": "a", "whitespace_pattern": " "}}, "whitespace"),
        ({"vllm_xargs": {"asyncsdk": "{"}}, "vllm_xargs"),
        ({"vllm_xargs": {"asyncsdk": Guidance(Spec("regex", "a")).encode()}}, "vllm_xargs"),
    ],
)
def test_bad_request_gets_a_400_and_fails_alone(official, fields, message):
    with pytest.raises(openai.BadRequestError, match=message):
        ask(official, **fields)
    assert ask(official, guided_regex="ok").message.content == "ok"


def test_malformed_guidance_is_refused_on_invocations(server):
    body = {"prompt": "Hi", "structured_outputs": {"regex": "a"}, "vllm_xargs": {"asyncsdk": 1}}
    answer = httpx2.post(f"{server.root}/invocations", json=body, headers=AUTHORISED, timeout=60)
    assert (answer.status_code, "vllm_xargs" in answer.text) == (400, True)


async def test_client_gets_backends_plans_and_closing(client):
    plan = await client.prepare(set[int], backend="xgrammar")
    assert (plan.backend, plan.unenforced) == ("xgrammar", (("#", "uniqueItems"),))
    result = await client.generate("Name a language.", schema=Regex(LANGUAGES), backend="outlines")
    assert result.backend == "outlines"
    options = {"on_limit": "close", "max_tokens": 8, "temperature": 0}
    closed = await client.generate("once upon a", raw=True, schema=Regex(r"[a-z ]+!!"), **options)
    assert (closed.closed_early, closed.value[-2:]) == (True, "!!")


async def test_schema_error_keeps_its_details(client):
    for call in (
        client.prepare,
        lambda schema, **options: client.generate("Hi", schema=schema, **options),
    ):
        with pytest.raises(SchemaError) as caught:
            await call(RECURSIVE, backend="outlines")
        assert (caught.value.keyword, caught.value.backend) == ("$ref", "outlines")


async def test_options_that_this_server_cannot_honour(client):
    with pytest.raises(ConfigError, match="scheduling-policy"):
        await client.generate("Hi", priority=1)
    with pytest.raises(ConfigError, match="no-drafts"):
        await client.generate("Hi", min_p=0.1)


def test_other_clients_share_the_cache_as_on_stock_vllm(official):
    def cached(**fields):
        prompt = "Here is a long preamble. " * 12
        answer = official.completions.create(
            model=SMALL, prompt=prompt, max_tokens=1, extra_body=fields
        )
        return answer.usage.prompt_tokens_details.cached_tokens

    assert [cached() >= 64, cached() >= 64, cached(cache_salt="own") > 0] == [False, True, False]


def test_command_line_takes_the_url(server):
    command = [sys.executable, "-m", "asyncsdk", "generate", "Pick one.", "--regex", "[xy]{3}"]
    flags = ["--url", server.url, "--api-key", KEY, "--backend", "outlines"]
    assert re.fullmatch("[xy]{3}\n", subprocess.check_output([*command, *flags], text=True))


async def test_base_request_beside_an_adapter_keeps_the_base_weights(client):
    async def logprob(lora=None):
        options = {"raw": True, "max_tokens": 1, "logprobs": 0, "temperature": 0}
        return (await client.generate(CAPITAL, lora=lora, **options)).logprobs[0].logprob

    base, adapted = await logprob(), await logprob(LoRA("noisy"))
    options = {"lora": LoRA("noisy"), "max_tokens": 2000, "seed": 1, **ENDLESS}
    async with client.stream("Go on.", **options) as beside:
        await anext(aiter(beside))
        assert abs(await logprob() - base) < abs(adapted - base) / 2


async def test_key_guards_our_routes_and_stays_out_of_the_log(server):
    async with httpx2.AsyncClient(base_url=server.url) as http:
        answers = [
            await http.get("asyncsdk"),
            await http.get("asyncsdk/stats"),
            await http.post("asyncsdk/prepare", json={"spec": ["regex", "a"]}),
            await http.post("completions", json={"guided_whitespace_pattern": " "}),
        ]
    assert [answer.status_code for answer in answers] == [401] * 4
    with pytest.raises(ConfigError, match="api_key"):
        await Client.remote(server.url, api_key="wrong").start()
    assert KEY not in server.log()


def test_listens_on_loopback_only(server):
    sockets = [socket for process in server.family for socket in process.net_connections("tcp")]
    assert {socket.laddr.ip for socket in sockets if socket.status == psutil.CONN_LISTEN} == {
        "127.0.0.1"
    }


async def test_named_tokens_are_listed_beside_drafts_and_other_logprobs(server):
    async def tops(**fields):
        body = {"prompt": PROMPT, "temperature": 0, "max_tokens": 11, "logprobs": 2, **fields}
        answer = await http.post("completions", json=body | {"return_tokens_as_token_ids": True})
        logprobs = answer.json()["choices"][0]["logprobs"]
        pairs = zip(logprobs["tokens"], logprobs["top_logprobs"], strict=True)
        return [top.keys() - {sampled} for sampled, top in pairs]

    named = {"logprob_token_ids": [5, 6]}
    async with httpx2.AsyncClient(base_url=server.url, headers=AUTHORISED, timeout=120) as http:
        likeliest, *listed = await asyncio.gather(
            tops(), tops(**named), tops(guided_regex="[a-z .\n]{99}", **named)
        )
    assert listed == [[{"token_id:5", "token_id:6"}] * 11] * 2
    assert [len(top - {"token_id:0"}) for top in likeliest] == [1] * 11


@pytest.mark.parametrize(
    "fields",
    [
        {"top_k": 2**70},
        {"stop": ["\ud800"]},
        {"bad_words": ["ab " * 100_000]},
        {"bad_words": ["a", "b"], "guided_choice": ["a", "b"]},
        {"allowed_token_ids": [2], "min_tokens": 1},
        {"repetition_penalty": 1e-300},
        {"logprob_token_ids": [10**6], "logprobs": 1},
    ],
    ids=lambda fields: "+".join(fields),
)
def test_a_bad_sampling_parameter_is_a_400_that_names_it(server, fields):
    headers = AUTHORISED | {"Content-Type": "application/json"}
    body = json.dumps({"prompt": "Hi", **fields})
    answer = httpx2.post(f"{server.url}/completions", content=body, headers=headers, timeout=120)
    assert answer.status_code == 400, answer.text
    assert next(iter(fields)) in answer.json()["error"]["message"]


def test_prompt_logprobs_reach_an_http_client(server):
    body = {"prompt": PROMPT, "temperature": 0, "max_tokens": 11, "prompt_logprobs": 1}
    answer = httpx2.post(f"{server.url}/completions", json=body, headers=AUTHORISED, timeout=120)
    (choice,) = answer.json()["choices"]
    assert choice["text"] == COPY
    assert len(choice["prompt_logprobs"]) == answer.json()["usage"]["prompt_tokens"]


def test_key_guards_every_route_but_health_version_and_metrics(server):
    check_key_on_every_route(server.root)


def test_preflight_needs_no_key(server):
    asks = {"Origin": ORIGIN, "Access-Control-Request-Method": "POST"}
    for route in ("/v1/completions", "/tokenize"):
        assert httpx2.options(server.root + route, headers=asks).status_code == 200
        assert httpx2.options(server.root + route).status_code == 401


@pytest.mark.parametrize(
    "prompt", [{"prompt": "Hi"}, {"messages": [{"role": "user", "content": "Hi"}]}]
)
def test_invocations_takes_the_older_fields(server, prompt):
    body = {**prompt, "guided_choice": ["quince"], "max_tokens": 8}
    answer = httpx2.post(f"{server.root}/invocations", json=body, headers=AUTHORISED, timeout=60)
    (choice,) = answer.json()["choices"]
    assert (choice.get("text") or choice["message"]["content"]) == "quince"


PRICE = {
    "type": "function",
    "function": {
        "name": "price",
        "description": "Look up the price of one item.",
        "parameters": {
            "type": "object",
            "properties": {"item": {"enum": ["desk"]}},
            "required": ["item"],
            "additionalProperties": False,
        },
        "strict": True,
    },
}


def test_the_official_clients_tool_loop_needs_no_parser_flag(official):
    messages = [{"role": "user", "content": "What does a desk cost?"}]
    fields = {"model": SMALL, "tools": [PRICE], "temperature": 0, "max_tokens": 40}
    forced = {"tool_choice": "required", "parallel_tool_calls": False}
    first = official.chat.completions.create(messages=messages, **fields, **forced).choices[0]
    with official.chat.completions.stream(messages=messages, **fields, **forced) as stream:
        streamed = stream.get_final_completion().choices[0]
    for choice in (first, streamed):
        (call,) = choice.message.tool_calls
        assert (choice.finish_reason, choice.message.content or None) == ("tool_calls", None)
        assert (call.function.name, call.function.arguments) == ("price", '{"item": "desk"}')

    result = {"role": "tool", "tool_call_id": first.message.tool_calls[0].id, "content": "80"}
    messages += [first.message, result]
    last = official.chat.completions.create(messages=messages, tool_choice="none", **fields)
    assert last.choices[0].message.content
    assert last.usage.prompt_tokens > 60  # The call and its result were shown.
    free = official.chat.completions.create(messages=messages, n=2, **fields | {"temperature": 1})
    assert all(choice.message.content or choice.message.tool_calls for choice in free.choices)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"tools": [PRICE, PRICE]}, "Two tools"),
        ({"tools": "price"}, "must be a list"),
        ({"tools": [PRICE], "tool_choice": "cost"}, "`tool_choice`"),
        ({"tools": [{"name": "a", "parameters": {"$ref": "#/b"}}]}, "In the tool 'a'"),
    ],
)
def test_bad_tools_are_a_400_that_says_why(official, fields, message):
    with pytest.raises(openai.BadRequestError, match=message):
        ask(official, **fields)
