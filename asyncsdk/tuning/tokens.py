"""Turns rows into the tokens that a call sends and the mask allows. It needs no weights."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from asyncsdk.decoding.guide import Guide
from asyncsdk.decoding.preamble import Preamble
from asyncsdk.decoding.router import Router
from asyncsdk.decoding.tokenizers import read_tokenizer
from asyncsdk.engines import prompt_rules, rules
from asyncsdk.engines.rendering.prompts import Prompts
from asyncsdk.errors import RequestError
from asyncsdk.formats.framing import Framing
from asyncsdk.formats.turn import Turn
from asyncsdk.protocol.hook import Guidance
from asyncsdk.support.threads import wait_for
from asyncsdk.tuning.recipe import BadPairs, TrainingRow
from asyncsdk.types import Options, Request, Spec


class Sample(NamedTuple):
    prompt: list[int]
    answer: list[int]
    """It ends with the token that ends the turn."""


class Tokeniser:
    """Uses the engine's own renderer for a prompt, and its own mask for an answer."""

    def __init__(self, prompts: Prompts, spec: Spec, options: Options) -> None:
        self._prompts, self._spec, self._options = prompts, spec, options
        config = prompts.renderer.model_config
        self._context_length: int = config.max_model_len
        self._vocabulary = read_tokenizer(prompts.renderer.get_tokenizer(), config.get_vocab_size())
        self._router = Router(self._vocabulary)
        listed = config.try_get_generation_config().get("eos_token_id") or []
        self._stop_tokens = {self._vocabulary.eos, *np.ravel(listed).tolist()}

    async def samples(self, rows: Sequence[TrainingRow]) -> list[Sample]:
        samples, problems = [], {}
        for index, row in enumerate(rows):
            try:
                samples.append(await self._sample(row))
            except RequestError as error:
                problems[index] = str(error)
        if problems:
            raise BadPairs(problems)
        return samples

    async def _sample(self, row: TrainingRow) -> Sample:
        arguments = rules.template_arguments(self._options)
        request = Request.new(row.prompt, self._spec, self._options)
        prompt = list((await self._prompts.render(request, arguments))["prompt_token_ids"])
        turn = Turn.after(prompt, await self._prompts.format(arguments), arguments, has_schema=True)
        # Of several stop tokens, the one that ends a turn is the one that ended the last.
        stops = (token for token in reversed(prompt) if token in self._stop_tokens)
        answer = await self._answer(row, turn.framing, next(stops, self._vocabulary.eos))
        if (size := len(prompt) + len(answer)) > self._context_length:
            raise prompt_rules.too_long(
                size, self._context_length, f"{size:,} tokens, with its answer"
            )
        return Sample(prompt, answer)

    async def _answer(self, row: TrainingRow, framing: Framing | None, stop: int) -> list[int]:
        """Take the tokenizer's usual token where the mask allows it, and else the longest."""
        vocabulary, framing = self._vocabulary, framing or Framing()
        compiled = await wait_for(self._router.route(Guidance(self._spec, source=row.source)))
        preamble = Preamble(framing, vocabulary)
        guide = Guide(compiled, vocabulary, self._stop_tokens, preamble=preamble)
        mask = np.zeros(vocabulary.mask_length, np.int32)
        rest = framing.spelled(framing.lead) + row.answer.encode()
        usual, tokens = preamble.encode(rest), list[int]()
        while not guide.stopped:
            guide.fill(mask)
            candidates = usual[:1]
            if rest:
                candidates += reversed([token for _, token in vocabulary.tokens_at(rest)])
            else:
                candidates.append(stop)
            token = next((x for x in candidates if mask[x // 32] >> x % 32 & 1), None)
            if token is None or not guide.consume([token]):
                raise _unwritable(rest)
            tokens.append(token)
            rest = rest.removeprefix(preamble.piece(token))
            usual = usual[1:] if usual[:1] == [token] else preamble.encode(rest)
        return tokens


def _unwritable(rest: bytes) -> RequestError:
    where = f"from {rest.decode(errors='replace')!r:.60} on" if rest else "and end"
    return RequestError(f"The schema does not let a model write its value {where}.")
