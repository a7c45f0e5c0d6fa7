"""Turns the fuzzer's bytes into choices and sample texts."""

import itertools
import random

from asyncsdk import InvalidOutputError


class Dice:
    """Makes choices from bytes, one byte each. When none are left, it picks the first option."""

    def __init__(self, data):
        self._bytes = iter(data)

    def below(self, count):
        return next(self._bytes, 0) % count

    def pick(self, options):
        return options[self.below(len(options))]

    def some(self, make, most, least=0):
        return [make() for _ in range(least + self.below(most - least + 1))]


def noise(count, size):
    """Return `count` repeatable strings of random bytes."""
    return [random.Random(seed).randbytes(size) for seed in range(count)]


def short_texts(sample, letters, length):
    """All short texts over a few characters of `sample`."""
    alphabet = sorted(set(sample))
    alphabet = random.Random(sample).sample(alphabet, min(letters, len(alphabet)))
    return [
        "".join(chars) for n in range(length + 1) for chars in itertools.product(alphabet, repeat=n)
    ]


def accepts(constraint, text):
    try:
        constraint.parse(text)
    except InvalidOutputError:
        return False
    return True
