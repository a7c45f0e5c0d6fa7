"""Learns how often each kind of guess comes true."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import NamedTuple

_MOST_SITUATIONS = 20_000
_PRIOR_WEIGHT = 1.5
_MEMORY = 0.97


class Option(NamedTuple):
    name: Hashable
    text: bytes
    prior: float


class Fork(NamedTuple):
    """Some ways in which the text may go on. `situations` run from general to particular."""

    situations: tuple[Hashable, ...]
    options: tuple[Option, ...]


class Odds:
    """Shared by all requests. Old evidence fades, so the odds follow the workload."""

    def __init__(self) -> None:
        self._counts: OrderedDict[Hashable, dict[Hashable, float]] = OrderedDict()

    def likeliest(self, fork: Fork) -> tuple[bytes, float]:
        chances = [option.prior for option in fork.options]
        for situation in fork.situations:
            if counts := self._counts.get(situation):
                total = sum(counts.values()) + _PRIOR_WEIGHT
                chances = [
                    (counts.get(option.name, 0.0) + _PRIOR_WEIGHT * chance) / total
                    for option, chance in zip(fork.options, chances, strict=True)
                ]
        best = max(chances)
        return fork.options[chances.index(best)].text, best

    def learn(self, fork: Fork, written: bytes) -> bool:
        """Note what the model wrote at a fork. Returns `False` if it is too early to tell."""
        if any(it.text.startswith(written) and it.text != written for it in fork.options):
            return False
        taken = next((it.name for it in fork.options if written.startswith(it.text)), None)
        for situation in fork.situations:
            counts = self._counts.pop(situation, {})
            counts = {name: count * _MEMORY for name, count in counts.items() if count > 0.01}
            counts[taken] = counts.get(taken, 0.0) + 1
            self._counts[situation] = counts
        while len(self._counts) > _MOST_SITUATIONS:
            self._counts.popitem(last=False)
        return True
