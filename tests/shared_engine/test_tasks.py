"""The calls that are built on others, on the real engine."""

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from asyncsdk import Choice, Quote
from tests.models import SMALL
from tests.server.task_conformance import TaskConformance


class TestEmbedded(TaskConformance):
    """`asyncsdk serve` passes these too."""


def reference_shares(prompt, labels):
    """Score each label in one plain forward pass, with none of vLLM or the SDK."""
    tokenizer = AutoTokenizer.from_pretrained(SMALL)
    model = AutoModelForCausalLM.from_pretrained(SMALL, dtype=torch.float32)
    start, scores = tokenizer.encode(prompt), []
    for tokens in map(tokenizer.encode, labels):
        with torch.no_grad():
            logits = model(torch.tensor([start + tokens])).logits[0, len(start) - 1 : -1]
        scores.append(logits.log_softmax(-1)[range(len(tokens)), tokens].sum())
    return dict(zip(labels, torch.stack(scores).softmax(0).tolist(), strict=True))


async def test_shares_are_the_probabilities_of_whole_labels_less_their_bias(client):
    labels = ["billing", "bug report", "bug fix request", "feature request"]
    text, options = "App crashes on start.", {"system": "Label it."}

    async def log_shares(text):
        prompt = (await client.render(text, schema=Choice(labels), **options)).text
        return np.log(list(reference_shares(prompt, labels).values()))

    bias = np.mean([await log_shares(blank) for blank in ("N/A", "...", "Hello.")], axis=0)
    weights = np.exp(await log_shares(text) - bias)
    result = await client.classify(text, labels, **options)
    assert list(result.probabilities.values()) == pytest.approx(weights / weights.sum(), abs=0.08)


async def test_extract_quotes_from_every_part_of_a_document(client):
    names = ["Maria Silva", "Omar Haddad", "Grace Okafor"]
    document = " ".join(f"Yesterday {name} opened the shop." for name in names)
    examples = [("Yesterday Ivan Berg opened the door.", ["Ivan Berg"])] * 2
    options = {"examples": examples, "temperature": 0, "max_tokens": 16, "piece_size": 45}
    result = await client.extract(document, schema=Quote, system="List the people.", **options)
    assert result.value == names
    assert [document[slice(*each.span)] for each in result.evidence.values()] == names
