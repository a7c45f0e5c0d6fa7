import re

import httpx2
import pytest

from asyncsdk import ConfigError
from asyncsdk.engines.remote.bodies import EXTRA_FIELDS, SAMPLING_OPTIONS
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


def test_vllm_knows_every_field_that_we_send(server):
    schemas = httpx2.get(f"{server.root}/openapi.json").json()["components"]["schemas"]
    sent = {*EXTRA_FIELDS, *SAMPLING_OPTIONS}
    assert sent <= schemas["ChatCompletionRequest"]["properties"].keys()
    assert sent - schemas["CompletionRequest"]["properties"].keys() == {"chat_template_kwargs"}
