"""The hook, with tokenizers that llguidance cannot read."""

import re
import shutil
from importlib.resources import files

import pytest

from asyncsdk import Regex, SchemaError
from tests.models import LANGUAGES
from tests.newest.clients import weightless_client

pytestmark = pytest.mark.newest


async def test_the_other_backends_serve_a_sentencepiece_mistral_tokenizer(tmp_path):
    source = files("mistral_common") / "data/mistral_instruct_tokenizer_240323.model.v3"
    shutil.copyfile(source, tmp_path / "tokenizer.model.v3")
    arguments = {"tokenizer": str(tmp_path), "tokenizer_mode": "mistral"}
    async with weightless_client(hook=True, **arguments) as client:
        for backend, expected in (("auto", "xgrammar"), ("outlines", "outlines")):
            result = await client.generate("Go.", schema=Regex(LANGUAGES), backend=backend)
            assert re.fullmatch(LANGUAGES, result.value)
            assert result.backend == expected
        with pytest.raises(SchemaError, match="llguidance cannot read this model's tokenizer"):
            await client.generate("Go.", schema=Regex(LANGUAGES), backend="llguidance")
