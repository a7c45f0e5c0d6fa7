"""Chains what the constraint forces and what the prompt suggests into one request's draft."""

from collections.abc import Sequence
from typing import NamedTuple

from asyncsdk.decoding.backends.base import Matcher
from asyncsdk.decoding.drafts.forks import fork_at
from asyncsdk.decoding.drafts.odds import Fork, Odds
from asyncsdk.decoding.drafts.source import Source
from asyncsdk.decoding.guide import Guide
from asyncsdk.decoding.place import Place
from asyncsdk.decoding.vocabulary import Vocabulary

# A wrong token costs as much compute as a right one, which also saves a share of a step's fixed
# cost. That share shrinks as the batch grows, so the bar for a guess rises with it.
_EVEN_ODDS_BATCH = 5
_SOURCE_TOKENS = 8192
_BYTES_PER_TOKEN = 4


def least_chance(batch_size: int) -> float:
    """How likely a drafted token must be to pay for itself."""
    return batch_size / (batch_size + _EVEN_ODDS_BATCH)


class _Open(NamedTuple):
    """A fork whose outcome is not known yet, and the text that leads to it."""

    before: bytes
    fork: Fork


class Drafter:
    def __init__(
        self,
        vocabulary: Vocabulary,
        odds: Odds,
        prompt: Sequence[int],
        guide: Guide | None,
        *,
        greedy: bool,
        guessing: bool = True,
    ) -> None:
        """Without `guessing`, drafts depend on nothing but this request's own text."""
        self._vocabulary = vocabulary
        self._odds = odds
        self._guide = guide
        self._greedy = greedy
        self._guessing = guessing
        pieces = vocabulary.pieces
        # What follows the last special token of a chat prompt is the template's, not the user's.
        header = next((n for n, it in enumerate(prompt[:-5:-1]) if not pieces[it]), 0)
        kept = prompt[-_SOURCE_TOKENS : len(prompt) - header]
        self._source = Source(b"".join([pieces[it] or b"\n" for it in kept]))
        self._text = b""
        self._seen = 0
        self._open: list[_Open] = []

    def draft(self, output: Sequence[int], most: int, bar: float) -> list[int]:
        """At most `most` tokens to follow `output`, each with a chance of at least `bar`."""
        guide = self._guide
        if guide is not None and guide.is_thinking:
            return []
        self._catch_up(output if guide is None else guide.answer)
        if guide is None:
            ahead = self._chain(None, Place(is_json=False), most, bar)
        else:
            ahead = guide.explore(lambda matcher: self._chain(matcher, guide.place, most, bar))
        tokens = self._vocabulary.encode(ahead) if ahead else []
        # The model picks the token after the draft anyway, so a doubtful last one is left to it.
        if tokens and guide is not None and len(tokens) <= most and _may_grow(ahead):
            del tokens[-1]
        return tokens[:most] if guide is None else guide.allowed_start(tokens[:most])

    def _catch_up(self, written: Sequence[int]) -> None:
        pieces = self._vocabulary.pieces
        text = self._text = self._text + b"".join([pieces[it] for it in written[self._seen :]])
        self._seen = len(written)
        self._open = [
            it
            for it in self._open
            if text.startswith(it.before) and not self._odds.learn(it.fork, text[len(it.before) :])
        ]

    def _chain(self, matcher: Matcher | None, place: Place, most: int, bar: float) -> bytes:
        spell = self._vocabulary.spell
        ahead, chance = b"", 1.0
        waiting = {len(it.before) for it in self._open}

        def allows(text: bytes) -> bool:
            return matcher is None or matcher.validate(spell(text)) == len(text)

        while len(ahead) < most * _BYTES_PER_TOKEN:
            step = matcher.forced() if matcher else b""
            if not step and self._guessing:
                text = self._text + ahead
                if fork := fork_at(self._source, text, place, allows, self._greedy):
                    if len(text) not in waiting:
                        self._open.append(_Open(text, fork))
                    step, likelihood = self._odds.likeliest(fork)
                    chance *= likelihood
            if not step or chance < bar or not allows(step):
                break
            if matcher:
                matcher.consume(spell(step))
            ahead, place = ahead + step, place.after(step)
        if matcher:
            matcher.rollback(len(ahead))
        return ahead


def _may_grow(text: bytes) -> bool:
    """Whether the text's last token is likely to merge with what comes next."""
    return text.endswith((b'"', b"}", b"]", b"{", b"[")) and not text.endswith(b' "')
