"""Healthy greedy requests, each of which must give the text that it gives alone."""

import random
from types import NoneType
from typing import ClassVar

from asyncsdk import Choice, Grammar, LoRA, Regex
from tests.adapters import random_weights, save_adapter
from tests.benchmarks.soak.judge import differs_by_rounding, expect
from tests.benchmarks.soak.ordinary import NOUNS, Order, order_prompt
from tests.models import BACKENDS

CASES = 48
# After several answers of one branch, drafts predict it, and are rejected for the other.
PETS = {
    "anyOf": [
        {"properties": fields, "required": list(fields), "type": "object"}
        for fields in (
            {"kind": {"const": "cat"}, "name": {"type": "string", "maxLength": 8}},
            {
                "kind": {"const": "dog"},
                "name": {"type": "string", "maxLength": 8},
                "age": {"type": "integer", "minimum": 0, "maximum": 20},
            },
        )
    ]
}


class GreedyTraffic:
    KINDS: ClassVar = {"greedy": (60, NoneType)}

    def __init__(self, client, folder):
        self.near_ties = 0
        self._client = client
        self._adapter = LoRA(save_adapter(folder / "greedy", random_weights(7)))
        self._cases = []

    async def record_answers_alone(self):
        for number in range(CASES):
            prompt, options = self._case(number)
            options = {"temperature": 0, "max_tokens": 64} | options
            # With `logprobs`, a label would be written and not scored.
            logprobs = None if isinstance(options.get("schema"), Choice) else 4
            alone = await self._client.generate(prompt, logprobs=logprobs, **options)
            self._cases.append((prompt, options, alone))

    async def greedy(self, rng):
        prompt, options, alone = rng.choice(self._cases)
        async with self._client.stream(prompt, **options) as stream:
            token_ids = [token async for delta in stream for token in delta.token_ids]
            text = (await stream.result()).text
        if text != alone.text:
            expect(differs_by_rounding(text, token_ids, alone), (text, alone.text))
            self.near_ties += 1

    def _case(self, number):
        rng = random.Random(number)
        prompt = order_prompt(rng)
        cases = [
            (prompt, {"max_tokens": 10}),
            (f"Repeat: {prompt} {prompt}", {"max_tokens": 12}),  # Copied text is drafted.
            (prompt, {"max_tokens": 6, "lora": self._adapter}),
            (prompt, {"schema": Order, "backend": rng.choice(BACKENDS[:2])}),
            (f"My {rng.choice(['cat', 'dog'])} is called {rng.choice(NOUNS)}.", {"schema": PETS}),
            (prompt, {"schema": Regex("[A-Z]{2}-[0-9]{3}"), "backend": rng.choice(BACKENDS)}),
            (prompt, {"schema": Choice(rng.sample(NOUNS, 4))}),
            (prompt, {"schema": Grammar('start: DIGIT ("+" DIGIT)~1..2\nDIGIT: /[0-9]/')}),
        ]
        return cases[number % len(cases)]
