"""The hook, with a tokenizer that vLLM's own use of llguidance cannot read."""

import re
import shutil
from importlib.resources import files

import pytest

from asyncsdk import Regex
from tests.models import LANGUAGES
from tests.newest.clients import weightless_client

pytestmark = pytest.mark.newest


async def test_the_backends_serve_a_sentencepiece_mistral_tokenizer(tmp_path):
    source = files("mistral_common") / "data/mistral_instruct_tokenizer_240323.model.v3"
    shutil.copyfile(source, tmp_path / "tokenizer.model.v3")
    arguments = {"tokenizer": str(tmp_path), "tokenizer_mode": "mistral"}
    async with weightless_client(hook=True, **arguments) as client:
        for backend in ("auto", "xgrammar", "outlines"):
            result = await client.generate("Go.", schema=Regex(LANGUAGES), backend=backend)
            assert re.fullmatch(LANGUAGES, result.value)
            assert result.backend == ("llguidance" if backend == "auto" else backend)
