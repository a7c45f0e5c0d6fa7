"""Without the hook, a tokenizer that llguidance cannot read is served by xgrammar."""

import re
import shutil
from importlib.resources import files

import pytest

from asyncsdk import EngineArgs, Regex
from asyncsdk.engines import settings
from tests.models import LANGUAGES, SMALL
from tests.newest.clients import weightless_client

pytestmark = pytest.mark.newest


def mistral(folder, source, name):
    shutil.copyfile(files("mistral_common") / "data" / source, folder / name)
    return {"tokenizer": folder, "tokenizer_mode": "mistral"}


def sentencepiece(folder):
    return mistral(folder, "mistral_instruct_tokenizer_240323.model.v3", "tokenizer.model.v3")


def tekken(folder):
    return mistral(folder, "tekken_240911.json", "tekken.json")


def slow(folder):
    from transformers import ByT5Tokenizer

    ByT5Tokenizer().save_pretrained(folder)
    return {"tokenizer": folder}


def unknown_decoder(folder):
    from tokenizers import Tokenizer, decoders, models
    from transformers import PreTrainedTokenizerFast

    tokenizer = Tokenizer(models.WordPiece({"[UNK]": 0, "a": 1}))
    tokenizer.decoder = decoders.WordPiece()
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="[UNK]").save_pretrained(folder)
    return {"tokenizer": folder}


def models_own(_):
    return {}


@pytest.mark.parametrize(
    ("make", "readable"),
    [
        (models_own, True),
        (tekken, True),
        (sentencepiece, False),
        (slow, False),
        (unknown_decoder, False),
    ],
)
def test_which_tokenizers_llguidance_reads(tmp_path, make, readable):
    from asyncsdk.engines.vllm_api import llguidance_reads_tokenizer

    args = EngineArgs(SMALL, hook=False, **make(tmp_path))
    assert llguidance_reads_tokenizer(settings.vllm_arguments(args, on_cpu=False)) is readable


async def test_an_older_mistral_tokenizer_takes_a_constraint(tmp_path):
    extra = {"hf_overrides": {"vocab_size": 32768}}
    client = weightless_client(hook=False, extra=extra, **sentencepiece(tmp_path))
    with pytest.warns(RuntimeWarning, match="hook=False"):
        await client.start()
    async with client:
        result = await client.generate("Go.", schema=Regex(LANGUAGES))
    assert re.fullmatch(LANGUAGES, result.value)
    assert result.backend == "xgrammar"
