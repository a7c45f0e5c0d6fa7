"""Tiny random checkpoints that have a family's chat template and control tokens.

The real templates are other people's files, so they are read from the packages that ship them.
"""

import json
import re
import shutil
from functools import cache
from importlib import metadata
from pathlib import Path

from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, trainers

TRL_TEMPLATES = Path(metadata.distribution("trl").locate_file("trl/chat_templates"))
CONTEXT = 8192
# Real tokenizers have these as added tokens, but not as special ones.
ADDED = r"</?(?:think|tool_call|tool_response|arg_key|arg_value|function_calls)>"
SPECIAL = r"<[|｜][^\s<>]+>|<\w+\|>|\[/?[A-Z_]{4,}\]|<\w+_of_\w+>|</?s>|<[be]os>|</assistant>"
# Its merges cross the markers' edges, as those of real tokenizers do.
_TRAINING_TEXT = (
    '{"name": "price", "arguments": {"item": "desk"}}, {"note": "<5 years"}]\n\n'
    "a><b>The</c>\n<d>\n\nthe answer is the one that the model thinks of first"
)


def trl_template(name):
    return (TRL_TEMPLATES / f"{name}.jinja").read_text(encoding="utf-8")


@cache
def _plain_tokenizer():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=400, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator([_TRAINING_TEXT], trainer)
    return tokenizer.to_str()


def save_tokenizer(folder, template, stops, *, more_tokens="", plain_text=()):
    """The tokens are those that the template and `more_tokens` spell, less `plain_text`."""
    tokenizer = Tokenizer.from_str(_plain_tokenizer())
    spelled = " ".join([template, more_tokens, *stops, "<bos>"])
    for pattern, special in ((SPECIAL, True), (ADDED, False)):
        names = sorted(set(re.findall(pattern, spelled)) - set(plain_text))
        tokenizer.add_tokens([AddedToken(x, special=special, normalized=False) for x in names])
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<bos>"}
    _write(folder / "tokenizer_config.json", settings | {"eos_token": stops[0]})
    (folder / "chat_template.jinja").write_text(template, encoding="utf-8")
    _save_config(folder, tokenizer.get_vocab_size(), list(map(tokenizer.token_to_id, stops)))


def save_mistral_tokenizer(folder, name):
    source = metadata.distribution("mistral-common").locate_file(f"mistral_common/data/{name}")
    is_tekken = name.startswith("tekken")
    shutil.copy(source, folder / ("tekken.json" if is_tekken else f"tokenizer.model.{name[-2:]}"))
    _save_config(folder, 131_072 if is_tekken else 32_000 if name.endswith("v1") else 32_768, [2])


def save_weights(folder):
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    LlamaForCausalLM(LlamaConfig.from_pretrained(folder)).save_pretrained(folder)


def _save_config(folder, vocabulary_size, stop_ids):
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "num_hidden_layers": 1,
        "hidden_size": 64,
        "intermediate_size": 64,
        "num_attention_heads": 1,
        "vocab_size": vocabulary_size,
        "max_position_embeddings": CONTEXT,
        "eos_token_id": stop_ids,
        "dtype": "float32",
    }
    _write(folder / "config.json", config)


def _write(path, content):
    path.write_text(json.dumps(content), encoding="utf-8")
