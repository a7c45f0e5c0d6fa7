import re

import httpx2
import pytest

from asyncsdk import ConfigError, Quote
from asyncsdk.engines.remote.bodies import EXTRA_FIELDS
from asyncsdk.engines.rules import SAMPLING_OPTIONS
from tests.server.conformance import ServerConformance, adapter_flags
from tests.server.processes import Server

pytestmark = pytest.mark.server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    flags = adapter_flags(tmp_path_factory.mktemp("adapter"))
    with Server("--max-model-len=2048", *flags, stock=True) as running:
        yield running


@pytest.fixture(scope="module")
def client(server):
    with server.client() as started:
        yield started


class TestStock(ServerConformance):
    @pytest.fixture(autouse=True)
    def _metrics(self, server):
        self.metrics = f"{server.root}/metrics"

    async def is_idle(self, client):
        # The gauge is written at each step that has an output, so make one.
        await client.generate("Hi", max_tokens=1)
        async with httpx2.AsyncClient() as http:
            text = (await http.get(self.metrics)).text
        return float(re.search(r"^vllm:num_requests_running\S* (\S+)", text, re.M)[1]) == 0


async def test_is_known_for_a_stock_server(client):
    with pytest.raises(ConfigError, match="asyncsdk serve"):
        await client.prepare(bool)


async def test_renders_and_gives_evidence_but_cannot_quote_or_score(client):
    result = await client.generate("Is it?", schema=bool, evidence=True, temperature=0)
    assert 0 < result.evidence[""].probability < 1
    assert (await client.render("Is it?", schema=bool)).tokens == result.usage.prompt_tokens
    with pytest.raises(ConfigError, match="A Quote needs"):
        await client.generate("Is it?", schema=Quote)
    with pytest.raises(ConfigError, match="Scoring labels needs"):
        await client.classify("Is it?", ["yes", "no"])


def test_vllm_knows_every_field_that_we_send(server):
    schemas = httpx2.get(f"{server.root}/openapi.json").json()["components"]["schemas"]
    sent = {*EXTRA_FIELDS, *SAMPLING_OPTIONS}
    assert sent <= schemas["ChatCompletionRequest"]["properties"].keys()
    assert sent - schemas["CompletionRequest"]["properties"].keys() == {"chat_template_kwargs"}
