"""A rollback leaves no trace in the masks."""

import random
from typing import Literal

import pytest
from pydantic import BaseModel

from asyncsdk import Grammar, Regex
from tests.decoding.harness import allowed, guide_for, text_of, vocabulary, walk
from tests.models import BACKENDS


class Cat(BaseModel):
    kind: Literal["cat"]
    name: str


class Dog(BaseModel):
    kind: Literal["dog"]
    name: str
    age: int


# In each, two branches reach the same kind of text at the same depth, and then differ.
BRANCHING = [Cat | Dog, Regex(r"a[a-z]+\)|b[a-z]+\]"), list[Cat | Dog]]
BRACKETS = Grammar("""
start: "(" item ")" | "[" item "]"
item: start | /[a-z]+/
""")


def assert_mask_is_fresh(guide, schema, backend):
    fresh = guide_for(schema, backend)
    assert fresh.consume(guide.answer) == len(guide.answer)
    assert set(allowed(guide).tolist()) == set(allowed(fresh).tolist()), text_of(guide)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_rejected_draft_of_one_union_member_does_not_mask_for_the_other(backend):
    guide = guide_for(Cat | Dog, backend)
    guide.consume(vocabulary().encode(b'{"kind": "'))
    drafted = guide.consume(vocabulary().encode(b'cat", "name": "'))
    assert vocabulary().ids[b'"}'] in allowed(guide)
    guide.rollback(drafted)
    guide.consume(vocabulary().encode(b'dog", "name": "'))
    assert vocabulary().ids[b'"}'] not in allowed(guide)
    assert_mask_is_fresh(guide, Cat | Dog, backend)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_mask_after_any_rollback_equals_a_fresh_matchers(backend):
    schemas = BRANCHING + [BRACKETS] * (backend in ("llguidance", "xgrammar"))
    rng = random.Random(0)
    for schema in schemas:
        outputs = []
        for _ in range(3 if backend == "lm-format-enforcer" else 6):
            walk(writer := guide_for(schema, backend), rng, 14, punctuation=0.2)
            outputs.append(writer.answer)
        # Jump between prefixes of the outputs, with no mask on the way, as accepted drafts do.
        guide = guide_for(schema, backend)
        for _ in range(6 if backend == "lm-format-enforcer" else 60):
            target = rng.choice(outputs)[: rng.randrange(15)]
            while guide.answer != target[: len(guide.answer)]:
                guide.rollback(rng.randint(1, len(guide.answer)))
            guide.consume(target[len(guide.answer) :])
            if rng.random() < 0.3:
                guide.forced_ending()
            assert_mask_is_fresh(guide, schema, backend)
