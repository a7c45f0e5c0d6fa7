"""Environment variables with which no HTTP client can be built."""

import os
import sys

import pytest

from asyncsdk import Client, ConfigError
from tests.engines.remote.fake_server import FakeServer


@pytest.fixture(autouse=True)
def _no_proxies_or_socks(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setitem(sys.modules, "socksio", None)


@pytest.mark.parametrize(
    ("name", "value", "fix"),
    [
        ("ALL_PROXY", "socks5://me:secret@127.0.0.1:{port}", r"pip install 'httpx2\[socks\]'"),
        ("https_proxy", "socks5h://127.0.0.1:{port}", r"pip install 'httpx2\[socks\]'"),
        ("ALL_PROXY", "socks://me:secret@127.0.0.1:{port}", "Correct it"),
        ("HTTP_PROXY", "http://me:secret@127.0.0.1:port", "Correct it"),
        ("SSL_CERT_FILE", "{folder}/absent.pem", "PEM certificates"),
        ("SSL_CERT_FILE", "{folder}/empty.pem", "PEM certificates"),
        ("SSL_CERT_FILE", "{folder}", "PEM certificates"),
    ],
)
async def test_the_variable_and_its_fix_are_named(monkeypatch, tmp_path, name, value, fix):
    (tmp_path / "empty.pem").touch()
    async with FakeServer() as server:
        port = server.url.rpartition(":")[2].removesuffix("/v1")
        monkeypatch.setenv(name, value.format(port=port, folder=tmp_path))
        client = Client.remote(server.url)
        with pytest.raises(ConfigError, match=f"^{name}.*{fix}") as caught:
            await client.start()
        assert "secret" not in str(caught.value)
        monkeypatch.delenv(name)
        async with client:
            assert await client.healthy()
