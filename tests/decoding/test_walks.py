"""Seeded random walks through every backend's masks."""

import dataclasses
import datetime
import decimal
import random
import uuid
from typing import Annotated, Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field, NaiveDatetime
from typing_extensions import TypedDict

from asyncsdk import Choice, Grammar, InvalidOutputError, Regex, SchemaError
from asyncsdk.schemas.constraint import constraint_for
from asyncsdk.schemas.json import formats
from asyncsdk.testing import writable
from tests.decoding.format_oracles import ORACLES, is_valid
from tests.decoding.harness import (
    EOS,
    admits,
    allowed,
    closed_walk,
    closing,
    compiled,
    completed,
    guide_for,
    masks_admit,
    text_of,
    vocabulary,
    walk,
)
from tests.hard_types import CASES
from tests.models import ARITHMETIC_GBNF, ARITHMETIC_LARK, BACKENDS, LANGUAGES


@dataclasses.dataclass
class Point:
    x: int
    y: float


class Tagged(TypedDict):
    tag: Literal["a", 1, None]


class Moment(BaseModel):
    day: datetime.date
    local: NaiveDatetime
    span: datetime.timedelta
    id: uuid.UUID
    price: Annotated[decimal.Decimal, Field(max_digits=3)]


class Order(BaseModel):
    note: str
    points: list[Point]
    extra: Point | None = None
    code: str = Field(min_length=6)


SQL = r"""
start: "SELECT" column ("," column)* "FROM" NAME [where]
column: NAME | NAME "(" column ")"
where: "WHERE" NAME "=" (ESCAPED_STRING | INT)
NAME: /[a-z]+/
%import common (ESCAPED_STRING, INT)
%ignore " "
"""

SCHEMAS = {name: case.schema for name, case in CASES.items() if name != "cross_field"} | {
    "list": list[Point],
    "union": int | Tagged | None,
    "tuple": tuple[bool, str],
    "int_keys": dict[int, bool],
    "moment": Moment,
    "order": Order,
    "languages": Regex(LANGUAGES),
    "address": Regex(r"[a-z]+@[a-z]+\.(com|org)"),
    "choice": Choice(["no", "a long way of saying yes", "né/雨"]),
    "lark": Grammar(ARITHMETIC_LARK),
    "gbnf": Grammar(ARITHMETIC_GBNF),
    "sql": Grammar(SQL),
    "suffix": Grammar('root ::= [a-z]+ "ing"'),
}

PATTERN_FEATURES = {"pattern_lookahead", "pattern_and_length"}
RECURSIVE_OR_MAPS = {"recursive", "dict_values", "int_keys"}
GRAMMARS = {"lark", "gbnf", "sql", "suffix"}
REFUSED = {
    "llguidance": set(),
    "xgrammar": PATTERN_FEATURES,
    "outlines": PATTERN_FEATURES | RECURSIVE_OR_MAPS | GRAMMARS,
    "lm-format-enforcer": PATTERN_FEATURES | RECURSIVE_OR_MAPS | GRAMMARS | {"tuple"},
}
ACCEPTED = [
    (name, backend) for name in SCHEMAS for backend in BACKENDS if name not in REFUSED[backend]
]


@pytest.mark.parametrize(
    ("name", "backend"),
    [(name, backend) for backend in BACKENDS for name in sorted(REFUSED[backend])],
)
def test_a_backend_refuses_what_it_cannot_enforce(name, backend):
    with pytest.raises(SchemaError) as refusal:
        compiled(SCHEMAS[name], backend)
    assert refusal.value.backend == backend


def is_valid_or_out_of_range(schema, text):
    """No mask limits an exponent, or keeps a key from being written twice."""
    try:
        constraint_for(schema).parse(text)
    except InvalidOutputError as error:
        return "not a finite number" in str(error) or "has two values" in str(error)
    return True


@pytest.mark.parametrize(("name", "backend"), ACCEPTED)
def test_closed_walks_are_valid_and_end_in_time(name, backend):
    schema = SCHEMAS[name]
    max_tokens = 110 if name == "moment" else 36
    for seed in range(3 if backend == "lm-format-enforcer" else 8):
        guide = guide_for(schema, backend, **closing(max_tokens + seed))
        text = closed_walk(guide, random.Random(seed), max_tokens + seed, punctuation=seed / 10)
        assert is_valid_or_out_of_range(schema, text), text


@pytest.mark.parametrize("backend", BACKENDS)
@settings(max_examples=25)
@given(data=st.data(), seed=st.integers(0, 2**32))
def test_free_walks_give_a_value_or_a_typed_error(backend, data, seed):
    name = data.draw(st.sampled_from([name for name in CASES if name not in REFUSED[backend]]))
    schema = CASES[name].schema
    guide = guide_for(schema, backend)
    text = walk(guide, random.Random(seed), 60, punctuation=0.5)
    try:
        constraint_for(schema).parse(text)
    except InvalidOutputError:
        assert not guide.stopped or name == "cross_field", text


@settings(max_examples=20)
@given(
    name=st.sampled_from(["order", "list", "runaway_list", "dict_values", "lark", "gbnf", "sql"]),
    prefix=st.integers(0, 14),
    seed=st.integers(0, 2**32),
)
def test_closing_from_a_random_prefix_ends_in_time_despite_rollbacks(name, prefix, seed):
    rng, schema = random.Random(seed), SCHEMAS[name]
    free = guide_for(schema)
    walk(free, rng, prefix)
    guide = guide_for(schema, **closing(len(free.answer) + 40))
    assert guide.consume(free.answer) == len(free.answer)
    for _ in range(40):
        before = len(guide.answer)
        walk(guide, rng, min(3, len(free.answer) + 40 - before))  # A draft that is then rejected.
        guide.rollback(len(guide.answer) - before + guide.stopped)
        walk(guide, rng, 1, punctuation=0.1)
        if guide.stopped:
            break
    assert guide.stopped or name != "runaway_list", text_of(guide)
    assert is_valid_or_out_of_range(schema, completed(guide))


def test_a_whole_text_ends_where_no_further_item_fits():
    guide = guide_for(Grammar('root ::= ("- " [a-z] [0-9] [0-9] "\\n")+'), **closing(8))
    tokens = vocabulary().encode(b"- a12\n")
    assert guide.consume(tokens) == len(tokens)
    assert allowed(guide).tolist() == [EOS]


def test_every_format_has_an_oracle():
    assert ORACLES.keys() == formats.PATTERNS.keys()


@pytest.mark.parametrize("name", ORACLES)
def test_every_oracle_can_refuse(name):
    assert not is_valid(name, "%zz ~2!")


@pytest.mark.parametrize("name", formats.PATTERNS)
def test_formats_admit_only_what_an_independent_parser_accepts(name):
    schema = {"type": "string", "format": name}
    max_tokens = 48 if "uuid" in name or "time" in name else 20
    for seed in range(6):
        guide = guide_for(schema, **closing(max_tokens))
        text = closed_walk(guide, random.Random(seed), max_tokens, punctuation=0.05)
        assert is_valid(name, constraint_for(schema).parse(text)), text


@pytest.mark.parametrize("name", CASES)
def test_hard_types_admit_the_valid_text_and_never_return_the_invalid(name):
    case = CASES[name]
    constraint_for(case.schema).parse(case.valid)
    # Its valid text has the keys out of their declared order.
    assert admits(case.schema, case.valid) != (name == "extra_keys_order")
    if case.invalid is not None:
        with pytest.raises(InvalidOutputError):
            constraint_for(case.schema).parse(case.invalid)
        assert admits(case.schema, case.invalid) == (name == "cross_field")


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", CASES)
def test_writable_agrees_with_the_real_tokenizers_masks(name, backend):
    case = CASES[name]
    if name in REFUSED[backend]:
        with pytest.raises(SchemaError):
            writable(case.schema, case.valid, backend)
        return
    for text in filter(None, (case.valid, case.invalid, case.valid[:-1], case.valid + " ")):
        assert writable(case.schema, text, backend) == masks_admit(case.schema, text, backend), text
