import io
import sys
from types import SimpleNamespace

import pytest

from asyncsdk import Client
from asyncsdk.cli import arguments, main
from asyncsdk.testing import ScriptedEngine
from tests.batch.scripts import echo, prompts


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """Runs the command in an empty folder, on an engine that gives `replies` and then responds."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("ASYNCSDK_MODEL", "scripted")

    def run(*argv, replies=(), respond=echo, stdin=b""):
        engine = ScriptedEngine(*replies, respond=respond)
        seen = SimpleNamespace(engine=engine, started=False, arguments=None)

        class Scripted(Client):
            def __init__(self, model, **engine_args):
                Client(model, **engine_args)  # The real one checks the arguments.
                seen.arguments = engine_args
                super().__init__(engine)

            async def start(self):
                seen.started = True
                return await super().start()

        monkeypatch.setattr(arguments, "Client", Scripted)
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        with pytest.raises(SystemExit) as ended:
            main(list(argv))
        seen.code, seen.prompts = ended.value.code, prompts(engine)
        seen.out, seen.err = capsys.readouterr()
        return seen

    return run
