"""A GBNF grammar with no recursion has the sentences of the pattern that was written beside it."""

import re

from asyncsdk import Grammar
from asyncsdk.schemas.constraint import constraint_for
from tests.fuzz.inputs import Dice, accepts, noise, short_texts

SEEDS = noise(8, 40)
WORDS = ()

_CHARACTERS = "ab-^][\\\"/'\n\t #|.{é🌩\x00\x7f\u2028xu0"
_COUNTS = ("*", "+", "?", "{0}", "{2}", "{0,}", "{1,}", "{0,2}", "{1,3}")


def check(data):
    dice = Dice(data)
    alphabet = dice.some(lambda: dice.pick(_CHARACTERS), 3, least=2)
    rule, pattern = _expression(dice, alphabet, depth=3)
    grammar = constraint_for(Grammar(f"root ::= {rule}"))
    for text in short_texts("".join(alphabet), 3, 2):
        assert accepts(grammar, text) == bool(re.fullmatch(pattern, text, re.S)), (rule, text)


def _expression(dice, alphabet, depth):
    kind = dice.below(6 if depth else 3)
    if kind == 0:
        text = dice.some(lambda: dice.pick(alphabet), 2)
        return f'"{"".join(_written(dice, char) for char in text)}"', re.escape("".join(text))
    if kind == 1:
        spans = dice.some(lambda: sorted([dice.pick(alphabet), dice.pick(alphabet)]), 2, least=1)
        sign = dice.pick(["", "^"])
        ours = "".join(
            "-".join(_written(dice, char) for char in dict.fromkeys(span)) for span in spans
        )
        theirs = "".join("-".join(map(re.escape, span)) for span in spans)
        return f"[{sign}{ours}]", f"[{sign}{theirs}]"
    if kind == 2:
        return ".", "."
    parts = dice.some(lambda: _expression(dice, alphabet, depth - 1), 3, least=1)
    rules, patterns = zip(*parts, strict=True)
    between, count = "|" * (kind == 3), dice.pick(_COUNTS) * (kind == 5)
    return f"({f' {between} '.join(rules)}){count}", f"(?:{between.join(patterns)}){count}"


def _written(dice, character):
    code = ord(character)
    ways = [
        f"\\U{code:08x}",
        *[f"\\u{code:04X}"] * (code < 2**16),
        *[f"\\x{code:02x}"] * (code < 256),
    ]
    return dice.pick([*ways, "\\" + character if character in '\\"[]^-' else character])
