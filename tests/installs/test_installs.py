import asyncio
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.engines.remote.fake_server import FakeServer, says
from tests.installs.environments import BASE, ROOT, WITH_ENGINE, python_of, users_environment

pytestmark = pytest.mark.installs

WITHOUT_ENGINE = """
import sys
from asyncsdk import BlockingClient, ConfigError
from asyncsdk.testing import ScriptedEngine

print("%d.%d" % sys.version_info[:2])
with BlockingClient(ScriptedEngine([1, 2])) as client:
    print(client.generate("Count.", schema=list[int]).value)
with BlockingClient.remote(sys.argv[1]) as client:
    print(client.generate("Yes?", schema=bool).value)
try:
    BlockingClient("some/model").start()
except ConfigError as error:
    print(str(error).partition(".")[0])
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    if prepared := os.environ.get("ASYNCSDK_TEST_INSTALLS"):
        yield Path(prepared)
    else:
        yield (own := tmp_path_factory.mktemp("installs"))
        shutil.rmtree(own)  # pytest would keep these gigabytes.


def run(*command, cwd):
    environment = users_environment() | {"VLLM_CACHE_ROOT": str(cwd / "empty-cache")}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


@pytest.mark.parametrize("install", BASE, ids=str)
async def test_the_base_install_has_the_remote_client_and_the_test_kit(install, folder, tmp_path):
    python = python_of(install, folder)
    async with FakeServer() as server:
        server.replies.append(says("true"))
        lines = await asyncio.to_thread(run, python, "-c", WITHOUT_ENGINE, server.url, cwd=tmp_path)
    assert lines == [install.python, "[1, 2]", "True", "vLLM is not installed"]
    assert "batch" in "".join(run(python.with_name("asyncsdk"), "--help", cwd=tmp_path))


@pytest.mark.parametrize("install", WITH_ENGINE, ids=str)
def test_the_cpu_install_runs_the_quickstart(install, folder, tmp_path):
    script = shutil.copy(ROOT / "docs" / "examples" / "quickstart.py", tmp_path)
    *_, invoice = run(python_of(install, folder), script, cwd=tmp_path)
    assert invoice == "Invoice(number=2041, vendor='Harbor Books', total=86.5, currency='EUR')"
