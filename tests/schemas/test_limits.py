"""Each limit from both sides, and far beyond, in processes with capped memory and CPU time."""

import asyncio
import json
import os
import re
import resource
import subprocess
import sys
from pathlib import Path
from typing import Annotated, Literal

import pytest
from pydantic import AfterValidator, ConfigDict, Field, create_model

from asyncsdk import AsyncSDKError, Choice, Client, Grammar, Regex
from asyncsdk.calls.prompt import MAX_PROMPT_CHARACTERS
from asyncsdk.client import MAX_SAMPLES
from asyncsdk.schemas import limits
from asyncsdk.testing import ScriptedEngine

MEMORY_BYTES = 2**30
CPU_SECONDS = 30

ACCEPTED = "^accepted$"
TOO_LARGE = "^SchemaError: .* too large: .*limit"
TOO_DEEP = "^SchemaError: .* nested too deeply"
TOO_COMPLEX = "^SchemaError: .* time limit"
TOO_SLOW = "^InvalidOutputError: .* time limit"
INVALID = "^InvalidOutputError: (?!.* time limit)"


def fold(times, wrap, inner):
    for _ in range(times):
        inner = wrap(inner)
    return inner


def nested(depth):
    return fold(depth - 1, lambda inner: {"items": inner}, {})


def containing_itself():
    schema = {"allOf": []}
    schema["allOf"] += [schema, schema]
    return schema


def doubling(combine, times=40):
    steps = {f"d{n + 1}": combine({"$ref": f"#/$defs/d{n}"}) for n in range(times)}
    return {"$defs": {"d0": {"type": "integer"}, **steps}, "$ref": f"#/$defs/d{times}"}


def of_size(characters):
    return {"title": "x" * (characters - len('{"title":""}'))}


def padded(start, characters, end=""):
    return start.ljust(characters - len(end), "x") + end


def lark_doubling(letter):
    steps = [f"{letter}{n + 1}: {letter}{n} {letter}{n}" for n in range(40)]
    return Grammar("\n".join([f'start: {letter}40 | "b"', f'{letter}0: "a"', *steps]))


def generate(make, reply="0", prepare=True, **lowered):
    """`make` builds the schema in the capped process. `lowered` shortens time limits there."""

    async def call():
        vars(limits).update(lowered)
        async with Client(ScriptedEngine(reply, token_size=10**6)) as client:
            schema = make()
            if prepare:
                await client.prepare(schema)
            await client.generate("Go.", schema=schema)

    return call


def sample(characters=1, n=1, system=0):
    async def call():
        async with Client(ScriptedEngine(respond=lambda _: "a", token_size=10**6)) as client:
            await client.sample("x" * characters, n, temperature=1, system="x" * system)

    return call


NESTED_COUNTS = "((a{999}){999}){999}"
QUICKLY = {"REWRITE_SECONDS": 0.2}
SIZES = {
    "prompt at the limit": (sample(MAX_PROMPT_CHARACTERS), ACCEPTED),
    "prompt past it": (sample(MAX_PROMPT_CHARACTERS + 1), "^RequestError: .* limit"),
    "prompt far past it": (sample(2 * 10**8), "^RequestError: .* limit"),
    "system past it": (sample(system=MAX_PROMPT_CHARACTERS), "^RequestError: .* limit"),
    "n at the limit": (sample(n=MAX_SAMPLES), ACCEPTED),
    "n past it": (sample(n=MAX_SAMPLES + 1), "^ConfigError: .* limit"),
    "n far past it": (sample(n=10**30), "^ConfigError: .* limit"),
    "schema at the limit": (generate(lambda: of_size(limits.SCHEMA_CHARACTERS)), ACCEPTED),
    "schema past it": (generate(lambda: of_size(limits.SCHEMA_CHARACTERS + 1)), TOO_LARGE),
    "huge enum": (generate(lambda: {"enum": [0] * 10**7}), TOO_LARGE),
    "one string many times": (generate(lambda: {"enum": ["x" * 10**6] * 10**4}), TOO_LARGE),
    "one dict many times": (
        generate(lambda: fold(40, lambda inner: {"allOf": [inner] * 50, "title": "x" * 99}, {})),
        TOO_LARGE,
    ),
    "huge number": (generate(lambda: {"minimum": 10**6000}), "^SchemaError: .* not JSON"),
    "depth at the limit": (generate(lambda: nested(limits.SCHEMA_DEPTH), "[]"), ACCEPTED),
    "depth past it": (generate(lambda: nested(limits.SCHEMA_DEPTH + 1)), TOO_DEEP),
    "depth far past it": (generate(lambda: nested(10**5)), TOO_DEEP),
    "a dict that contains itself": (generate(containing_itself), TOO_DEEP),
    "allOf doubling": (
        generate(lambda: doubling(lambda inner: {"allOf": [inner, inner]})),
        TOO_LARGE,
    ),
    "anyOf doubling": (
        generate(lambda: doubling(lambda inner: {"anyOf": [inner, inner]})),
        TOO_LARGE,
    ),
    "doubling that a value need not follow": (
        generate(lambda: doubling(lambda inner: {"properties": {"a": inner, "b": inner}}), "{}"),
        ACCEPTED,
    ),
    "two long enums": (generate(lambda: {"allOf": [{"enum": list(range(30_000))}] * 2}), ACCEPTED),
    "very many subschemas": (generate(lambda: {"anyOf": [{}] * 20_000}, **QUICKLY), TOO_COMPLEX),
    "minLength at the limit": (
        generate(lambda: {"minLength": 100_000}, json.dumps("x" * 100_000)),
        ACCEPTED,
    ),
    "minLength past it": (generate(lambda: {"minLength": 100_001}), TOO_LARGE),
    "minItems at the limit": (generate(lambda: {"minItems": 10_000}, [0] * 10_000), ACCEPTED),
    "minItems past it": (generate(lambda: {"minItems": 10_001}), TOO_LARGE),
    "minProperties far past it": (generate(lambda: {"minProperties": 10**30}), TOO_LARGE),
    "minItems nested": (
        generate(lambda: fold(20, lambda inner: {"items": inner, "minItems": 10_000}, {}), "[]"),
        INVALID,
    ),
    "deep type": (generate(lambda: fold(40, lambda inner: list[inner], int), "[]"), ACCEPTED),
    "far deeper type": (generate(lambda: fold(10**5, lambda inner: list[inner], int)), TOO_DEEP),
    "type doubling": (
        generate(lambda: fold(40, lambda inner: tuple[inner, inner], int)),
        TOO_LARGE,
    ),
    "model doubling": (
        generate(lambda: fold(30, lambda inner: create_model("M", a=inner, b=inner), int), "{}"),
        INVALID,
    ),
    "huge literal": (generate(lambda: Literal[tuple(f"{n:99}" for n in range(10**5))]), TOO_LARGE),
    "pattern at the limit": (
        generate(lambda: Regex(padded("0(?#", limits.PATTERN_CHARACTERS, ")"))),
        ACCEPTED,
    ),
    "pattern past it": (generate(lambda: Regex("a" * (limits.PATTERN_CHARACTERS + 1))), TOO_LARGE),
    "pattern far past it": (generate(lambda: Regex("a" * 10**8)), TOO_LARGE),
    "count at the limit": (generate(lambda: Regex("a{1000000}"), "a" * 10**6), ACCEPTED),
    "count past it": (generate(lambda: Regex("a{1000001}")), TOO_LARGE),
    "large maximums": (generate(lambda: Regex("((0{0,999}){0,999}){0,999}")), ACCEPTED),
    "nested counts": (generate(lambda: Regex(NESTED_COUNTS)), TOO_LARGE),
    "nested counts, optional": (generate(lambda: Regex(f"0|({NESTED_COUNTS})?")), TOO_LARGE),
    "nested counts, looked at": (generate(lambda: Regex(f"(?={NESTED_COUNTS})")), TOO_LARGE),
    "nested counts, not for re": (generate(lambda: Regex(rf"\X{NESTED_COUNTS}")), TOO_LARGE),
    "nested counts, spaced": (generate(lambda: Regex("(?x)((a{9 9 9}) {999}) {999}")), TOO_LARGE),
    "nested pluses": (generate(lambda: Regex(fold(40, "({})+".format, "a"))), TOO_LARGE),
    "nested groups": (generate(lambda: Regex("(" * 10**4 + ")" * 10**4)), "^SchemaError: "),
    "back-references doubling": (
        generate(lambda: Regex("(a?)" + "".join(rf"(\{n}\{n})" for n in range(1, 60)))),
        TOO_LARGE,
    ),
    "many large sets": (generate(lambda: Regex(r"\pL" * 3000)), TOO_LARGE),
    "many large patterns": (
        generate(lambda: {"anyOf": [{"pattern": f"{n}a{{99999}}"} for n in range(200)]}),
        TOO_LARGE,
    ),
    "choices at the limit": (generate(lambda: Choice(map(str, range(limits.CHOICES)))), ACCEPTED),
    "choices past it": (generate(lambda: Choice(map(str, range(limits.CHOICES + 1)))), TOO_LARGE),
    "choices far past it": (generate(lambda: Choice(map(str, range(10**15)))), TOO_LARGE),
    "choice text at the limit": (
        generate(lambda: Choice(["0", "x" * 249_999]), prepare=False),
        ACCEPTED,
    ),
    "choice text past it": (generate(lambda: Choice(["0", "x" * 250_000])), TOO_LARGE),
    "choice text far past it": (generate(lambda: Choice(["x" * 10**6] * 10**4)), TOO_LARGE),
    "grammar at the limit": (
        generate(lambda: Grammar(padded('start: "0" //', limits.GRAMMAR_CHARACTERS))),
        ACCEPTED,
    ),
    "grammar past it": (
        generate(lambda: Grammar(padded('start: "0" //', limits.GRAMMAR_CHARACTERS + 1))),
        TOO_LARGE,
    ),
    "grammar far past it": (generate(lambda: Grammar("a\n" * 10**8)), TOO_LARGE),
    "a long rule": (generate(lambda: Grammar("start:" + ' "a"' * 1500), "a" * 1500), ACCEPTED),
    "optional parts": (generate(lambda: Grammar("start:" + ' "a"? ["b"]' * 20)), TOO_LARGE),
    "counted alternatives": (generate(lambda: Grammar('start: ("a" | "b")~40')), TOO_LARGE),
    "counts in a rule": (generate(lambda: Grammar('start: ((("a"~49)~49)~49)~49')), TOO_LARGE),
    "counts in a terminal": (
        generate(lambda: Grammar('start: A\nA: (("a"~999)~999)~999')),
        TOO_LARGE,
    ),
    "counts in its pattern": (generate(lambda: Grammar(f"start: /{NESTED_COUNTS}/")), TOO_LARGE),
    "counts in GBNF": (
        generate(lambda: Grammar('root ::= (("0"{1,999}){1,999}){1,999}')),
        ACCEPTED,
    ),
    "terminals doubling": (generate(lambda: lark_doubling("A")), TOO_LARGE),
    "rules doubling": (generate(lambda: lark_doubling("a"), "b"), ACCEPTED),
    "endless template": (generate(lambda: Grammar('start: t{"a"}\nt{x}: x | t{t{x}}')), TOO_LARGE),
    "template doubling": (
        generate(lambda: Grammar('start: t{"a"}\np{x, y}: x y\nt{x}: x | t{p{x, x}}')),
        TOO_LARGE,
    ),
}

SLOW = r"^(a|aa)+\1$"
SLOW_FOR_RE = r"^(a+)+$"
ALMOST = "a" * 200 + "!"
Compiled = Annotated[str, Field(pattern=re.compile(SLOW))]


def python_re(pattern):
    config = ConfigDict(regex_engine="python-re")
    return create_model("M", __config__=config, x=Annotated[str, Field(pattern=pattern)])


def validate(schema, reply, items=False):
    """Also demands that the loop runs between the reply's end and a verdict of "too slow"."""

    async def call():
        limits.MATCH_SECONDS, limits.VALIDATION_SECONDS = 0.1, 0.3
        ticks = 0

        async def tick():
            nonlocal ticks
            while True:
                await asyncio.sleep(0.001)
                ticks += 1

        async with Client(ScriptedEngine(reply, token_size=10**6)) as client:
            stream = client.stream("Go.", schema=schema)
            async with stream:
                await anext(aiter(stream))
                ticker = asyncio.create_task(tick())
                try:
                    await (anext(stream.items()) if items else stream.result())
                except AsyncSDKError as error:
                    if "time limit" in str(error) and ticks < 3:
                        raise AssertionError("The loop stood still.") from None
                    raise
                finally:
                    ticker.cancel()

    return call


PATTERNS = {
    "Regex": (validate(Regex(SLOW), ALMOST), TOO_SLOW),
    "terminal": (validate(Grammar(f"start: /{SLOW}/"), ALMOST), TOO_SLOW),
    "ambiguous grammar": (validate(Grammar('start: start start | "a"'), "a" * 3000), TOO_SLOW),
    "pattern": (validate({"items": {"pattern": SLOW}}, [ALMOST]), TOO_SLOW),
    "many matches, each in time": (
        validate({"items": {"not": {"pattern": SLOW}}}, ["a" * 18 + "!"] * 20_000),
        TOO_SLOW,
    ),
    "patternProperties": (validate({"patternProperties": {SLOW: {}}}, {ALMOST: 0}), TOO_SLOW),
    "additionalProperties beside them": (
        validate({"additionalProperties": False, "patternProperties": {SLOW: {}}}, {ALMOST: 0}),
        TOO_SLOW,
    ),
    "propertyNames": (validate({"propertyNames": {"pattern": SLOW}}, {ALMOST: 0}), TOO_SLOW),
    "unevaluatedProperties": (
        validate(
            {"unevaluatedProperties": False, "allOf": [{"patternProperties": {SLOW_FOR_RE: {}}}]},
            {ALMOST: 0},
        ),
        INVALID,
    ),
    "unions that double with depth": (
        validate({"oneOf": [{"items": {"$ref": "#"}}] * 2}, "[" * 40 + "]" * 40),
        TOO_SLOW,
    ),
    "Rust's engine": (
        validate(list[Annotated[str, Field(pattern=SLOW_FOR_RE)]], [ALMOST]),
        INVALID,
    ),
    "Python's engine": (validate(python_re(SLOW), {"x": ALMOST}), TOO_SLOW),
    "a match that re finds late": (validate(python_re(r"^(a+)+$|!"), {"x": ALMOST}), ACCEPTED),
    "a dict's key": (validate(dict[Compiled, int], {ALMOST: 0}), TOO_SLOW),
    "a field called default": (
        validate(create_model("M", default=Compiled), {"default": ALMOST}),
        TOO_SLOW,
    ),
    "after a validator": (
        validate(
            Annotated[str, AfterValidator(str.strip), Field(pattern=re.compile(SLOW))],
            json.dumps(ALMOST),
        ),
        TOO_SLOW,
    ),
    "after many other faults": (
        validate(tuple[list[int], Compiled], [[""] * 30, ALMOST]),
        TOO_SLOW,
    ),
    "items of a schema": (validate({"items": {"pattern": SLOW}}, [ALMOST], items=True), TOO_SLOW),
    "items of a type": (validate(list[Compiled], [ALMOST], items=True), TOO_SLOW),
    "items that re finds late": (
        validate(list[python_re(r"^(a+)+$|!")], [{"x": ALMOST}], items=True),
        ACCEPTED,
    ),
}
CASES = SIZES | PATTERNS


def serve():
    """Run each case that is named on standard input in a fork, which saves the imports."""
    import asyncsdk.schemas.building
    import asyncsdk.schemas.programs  # noqa: F401

    for name in sys.stdin:
        if (child := os.fork()) == 0:
            resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
            resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            try:
                asyncio.run(CASES[name.strip()][0]())
                outcome = "accepted"
            except Exception as error:
                outcome = f"{type(error).__name__}: {error!s:.300}"
            print(json.dumps(outcome), flush=True)
            os._exit(0)
        if status := os.waitpid(child, 0)[1]:
            print(json.dumps(f"killed, with status {status}"), flush=True)


@pytest.fixture(scope="module")
def outcome_of():
    with subprocess.Popen(
        [sys.executable, "-m", __name__],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"MALLOC_ARENA_MAX": "1"},  # Each arena takes address space.
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as server:

        def outcome_of(name):
            print(name, file=server.stdin, flush=True)
            return json.loads(server.stdout.readline())

        yield outcome_of


@pytest.mark.parametrize("name", SIZES)
def test_an_input_is_accepted_or_clearly_refused(outcome_of, name):
    assert re.search(SIZES[name][1], outcome_of(name))


@pytest.mark.parametrize("name", PATTERNS)
def test_validation_ends_and_lets_the_loop_run(outcome_of, name):
    assert re.search(PATTERNS[name][1], outcome_of(name))


if __name__ == "__main__":
    serve()
