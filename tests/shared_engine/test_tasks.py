"""The calls that are built on others, on the real engine."""

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from asyncsdk import Quote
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


async def test_shares_are_the_probabilities_of_whole_labels(client):
    labels = ["billing", "bug report", "bug fix request", "feature request"]
    options = {"system": "Label it."}
    prompt = (await client.render("App crashes on start.", **options)).text
    result = await client.classify("App crashes on start.", labels, **options)
    assert result.probabilities == pytest.approx(reference_shares(prompt, labels), abs=0.08)


async def test_extract_quotes_from_every_part_of_a_document(client):
    names = ["Maria Silva", "Omar Haddad", "Grace Okafor"]
    document = " ".join(f"Yesterday {name} opened the shop." for name in names)
    examples = [("Yesterday Ivan Berg opened the door.", ["Ivan Berg"])] * 2
    options = {"examples": examples, "temperature": 0, "max_tokens": 16, "piece_size": 45}
    result = await client.extract(document, schema=Quote, system="List the people.", **options)
    assert result.value == names
    assert [document[slice(*each.span)] for each in result.evidence.values()] == names
