"""Two real replicas on a Ray cluster of one node."""

import asyncio
from collections import Counter
from contextlib import contextmanager, suppress

import httpx2
import psutil
import pytest

from asyncsdk import Client, ConfigError, EngineArgs, EngineDeadError, Regex
from asyncsdk.integrations.ray import application
from tests.models import SMALL
from tests.server.processes import KEY, eventually, free_port, is_running
from tests.server.routes import check_key_on_every_route

pytestmark = [pytest.mark.ray, pytest.mark.filterwarnings("ignore::DeprecationWarning:ray")]

SLOTS = 8


@contextmanager
def local_cluster():
    """Yield the port of a Ray Serve that keeps to loopback."""

    def bind_replicas_to_loopback():
        """Runs in each worker. Ray Serve has no setting for a replica's gRPC address."""
        from ray.serve._private import replica

        add_port = replica.add_port_to_grpc_server
        replica.add_port_to_grpc_server = lambda server, _: add_port(server, "127.0.0.1:0")

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Loopback, on Linux too.
        patch.setenv("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")  # Or each worker installs everything.
        for check in ("READY", "HEALTH"):  # A slow machine's proxy would be taken for dead.
            patch.setenv(f"RAY_SERVE_PROXY_{check}_CHECK_TIMEOUT_S", "120")
        import ray
        from ray import serve

        assert ray.util.get_node_ip_address() == "127.0.0.1"
        # With the dashboard and usage statistics off, Ray still starts the dashboard's process,
        # and that asks the clouds' metadata addresses where it is running.
        patch.setattr("ray._private.node.Node.start_api_server", lambda *_, **__: None)
        ray.init(
            "local",
            num_cpus=2,
            include_dashboard=False,
            object_store_memory=2**27,
            runtime_env={"worker_process_setup_hook": bind_replicas_to_loopback},
        )
        try:
            serve.start(http_options={"host": "127.0.0.1", "port": (port := free_port())})
            yield port
        finally:
            engines = cores()
            ray.shutdown()
            psutil.wait_procs(engines, timeout=30)


@pytest.fixture(scope="module")
def url():
    with local_cluster() as port:
        from ray import serve

        args = EngineArgs(SMALL, max_model_len=512, max_num_seqs=SLOTS, kv_cache_memory_bytes=2**26)
        app = application(args, flags=["--api-key", KEY], num_replicas=2)
        serve.run(app, route_prefix="/llm")
        yield f"http://127.0.0.1:{port}/llm/v1"


def title(process):
    with suppress(psutil.NoSuchProcess):
        return " ".join(process.cmdline())
    return ""


def cores():
    return [it for it in psutil.Process().children(recursive=True) if "EngineCore" in title(it)]


async def test_replicas_offer_the_hook_behind_the_key(url):
    async with Client.remote(url, api_key=KEY) as client:
        results = await client.sample("Count.", 4, schema=Regex(r"\d{2}"), backend="xgrammar")
        assert {result.backend for result in results} == {"xgrammar"}
        assert (await client.prepare(bool)).backend == "llguidance"
    async with httpx2.AsyncClient() as http:
        assert (await http.get(f"{url}/asyncsdk/stats")).status_code == 401


def test_key_guards_every_route_under_the_prefix(url):
    check_key_on_every_route(url.removesuffix("/v1"))


async def test_leaving_a_stream_aborts_it_on_its_replica(url):
    async with Client.remote(url, api_key=KEY) as client:

        async def in_flight():  # Each answer is one replica's.
            return max([(await client.stats()).in_flight for _ in range(20)])

        async for _ in client.stream("Go on.", max_tokens=450, seed=1, extra={"ignore_eos": True}):
            break
        await client.sample("Hi", 8, max_tokens=30, extra={"ignore_eos": True})
        assert await in_flight() == 0


def test_cluster_listens_on_loopback_only(url):
    addresses = set()
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            sockets = process.net_connections("tcp")
            addresses |= {it.laddr.ip for it in sockets if it.status == psutil.CONN_LISTEN}
    assert {it.removeprefix("::ffff:") for it in addresses} <= {"127.0.0.1", "::1"}


@pytest.mark.parametrize("options", [{"flags": "--no-drafts"}, {"num_replica": 2}])
def test_bad_options_are_refused(url, options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        application(SMALL, **options)


async def test_batch_ends_with_every_row_once_though_a_replica_is_killed(url, tmp_path):
    victim, _ = cores()
    rows = range(48)

    def run(client):
        options = {"max_tokens": 24, "extra": {"ignore_eos": True}, "concurrency": 6}
        return client.map(rows, "Row {}:".format, raw=True, checkpoint=tmp_path / "job", **options)

    async def is_gone():
        return not is_running(victim)

    async with Client.remote(url, api_key=KEY) as client:
        before = {}
        # Whether a row was mid-stream on that replica, and so ends the run, is up to chance.
        with suppress(EngineDeadError):
            async for outcome in run(client):
                if outcome.index == 0:
                    watched = await running_streams(client, SLOTS + 1)  # Too many for one replica.
                    victim.parent().kill()
                if outcome.result is not None:
                    before[outcome.index] = outcome.result.text
        ends = await asyncio.gather(*watched, return_exceptions=True)
        assert {type(end).__name__ for end in ends} == {"EngineDeadError", "Result"}, ends
        await eventually(is_gone)
        outcomes = [outcome async for outcome in run(client)]

    assert Counter(outcome.row for outcome in outcomes) == Counter(rows)
    assert [outcome.error for outcome in outcomes] == [None] * len(rows)
    assert all(outcomes[index].restored for index in before)
    assert {index: outcomes[index].result.text for index in before} == before


async def running_streams(client, count):
    """Start some long streams, and return a task for each once all have a token."""

    async def read(begun):
        options = {"max_tokens": 200, "seed": 1, "extra": {"ignore_eos": True}}
        async with client.stream("Go", raw=True, **options) as it:
            async for _ in it:
                begun.set()
            return await it.result()

    events = [asyncio.Event() for _ in range(count)]
    tasks = [asyncio.create_task(read(event)) for event in events]
    await asyncio.wait_for(asyncio.gather(*(event.wait() for event in events)), 120)
    return tasks
