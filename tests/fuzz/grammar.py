"""A grammar is refused, or has Lark's sentences and is restated with no further ones."""

import re

import lark

from asyncsdk import Grammar, SchemaError
from asyncsdk.schemas.constraint import constraint_for
from asyncsdk.schemas.programs import program_for
from asyncsdk.schemas.regex import charsets
from tests.fuzz.inputs import accepts, short_texts

SEEDS = [
    seed.encode()
    for seed in (
        'start: INT ("+" INT)*\n%import common.INT\n%ignore " "',
        'start: pair{"a"} [B]\npair{x}: x x~1..2 -> two\nB.2: "b"i | "0".."3"+',
        '?start: /a+?b/ | _x\n_x: "c"? start\n%extend _x: "d"\n%declare E',
        'root ::= [a-c]{1,2} (x | "\\x41\\n")* .?\nx ::= [^"\\]] | # c',
        'root ::= "a"{2,} "\\u00e9" root?',
    )
]
WORDS = (
    """::= ~2 ~0..2 {1,2} "a" /b+/ %ignore %import %override -> start [a-c] "" \\x \\\\""".split()
)


def check(data):
    grammar = data.decode(errors="ignore")
    try:
        original = constraint_for(Grammar(grammar))
        program_for(original.spec, "xgrammar")
        program = program_for(original.spec, "llguidance")
    except SchemaError:
        return
    example = program.hints.examples[0].decode()
    texts = [*short_texts(example[:3] or grammar, 2, 3), example[:8] * 2, f" {example[:8]} "]
    if original.spec.kind == "lark":
        parser = lark.Lark(grammar, lexer="dynamic_complete", ambiguity="forest", regex=True)
        for text in texts:
            assert accepts(original, text) == _parses(parser, text), (grammar, text)
    if program.unenforced or charsets.to_regex(()) in program.text:
        return
    assert len(example) > 50 or accepts(original, example), (grammar, example)
    try:
        restated = constraint_for(Grammar(_for_lark(program.text), syntax="lark"))
    except SchemaError:
        return  # Lark refuses some grammars that the backends take.
    for text in texts:
        assert accepts(original, text) or not accepts(restated, text), (grammar, text)


def _parses(parser, text):
    try:
        parser.parse(text)
    except lark.LarkError:
        return False
    return True


def _for_lark(text):
    """The backends have empty strings and `{m,n}`, and leave `\\x` to the pattern."""
    text = re.sub(r"\\x(..)", lambda match: f"\\{int(match[1], 16):03o}", text).replace(' ""', " ")
    text = re.sub(
        r"\{(\d+),(\d*)\}", lambda match: f"~{match[1]}..{match[2] or int(match[1]) + 3}", text
    )
    return text.replace(r"/\\/", r"/\134/")
