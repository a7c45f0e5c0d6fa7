"""A restated pattern admits what the original does, and if it claims to be exact, no more."""

import regex

from asyncsdk import SchemaError
from asyncsdk.schemas.regex import Dialect, compile_pattern, restate_pattern
from tests.fuzz.inputs import short_texts

SEEDS = [
    seed.encode()
    for seed in (
        *(
            r"^[A-F]\d{2}$",
            r"(a|bc)*?\1",
            r"(?=.*\d)(?!ab|x$)\w+",
            r"(?i)[^a-c]b?",
            r"(?x) a b # c",
        ),
        *(
            r"[\w-.]\p{Lu}[[:alpha:]]",
            r"(?<n>a)(?(1)b|c)(?>a+)b++",
            r"(?m)^a$|\Ab\z",
            r"(?s:.)\b\S",
        ),
        *(r"(?a)\W{,2}[]a]", r"(?<!a)\x41\u00e9\n", r"(a{2}){1,3}|", r"(?#c)[^\D1]", "("),
        *(r"\pu", r"\p{Lu]}]", r"[[:=alpha:]]"),
    )
]
WORDS = r"(?i) (?x) (?s) (?m) (?a) (?: (?= (?! (?<= (?> (?i: (?# [^".split()
WORDS += r"\w \W \d \S \b \Z \1 {2} {,1} *? é".split()


def check(data):
    pattern = data.decode(errors="ignore")
    try:
        original = compile_pattern(pattern)
    except SchemaError:
        return
    texts = short_texts(pattern, 5, 2) + short_texts(pattern.swapcase() + "1 \n", 3, 3)
    for searching in (False, True):
        parts, exact, example = restate_pattern(pattern, Dialect(), searching=searching)
        restated = [regex.compile(part, cache_pattern=False) for part in parts]
        match = original.search if searching else original.fullmatch
        for text in [*texts, example[:20]]:
            try:
                expected = bool(match(text, timeout=1))
                admitted = all(part.fullmatch(text, timeout=1) for part in restated)
            except TimeoutError:
                return
            assert expected or not (admitted and exact), ("too wide", pattern, text)
            # Dialects differ beyond ASCII, and on `$` before a last line break.
            if text.isascii() and text.isprintable():
                assert admitted or not expected, ("too narrow", pattern, text)
