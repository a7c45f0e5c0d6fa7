"""What lm-format-enforcer gets wrong by itself."""

import random

import pytest

from asyncsdk import Regex
from asyncsdk.schemas.constraint import constraint_for
from tests.decoding.harness import admits, closing, guide_for, masks_admit, walk

BACKEND = "lm-format-enforcer"
OPTIONAL = {"properties": {"a": {"type": "boolean"}, "b": {"type": "boolean"}}}


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        (dict[str, bool], '{"a": true}', '{"a": true, }'),
        (OPTIONAL, '{"a": true}', '{"a": true, }'),
        (list[list[bool]], "[[true], []]", "[[true], ]"),
        (list[bool], "[]", "[, true]"),
        (Regex("[^日]"), "語", "日"),
        ({"type": "string", "pattern": "^[^語]$"}, '"鬱"', '"語"'),
        ({"type": "string", "maxLength": 1}, '"鬱"', '"鬱鬱"'),
        ({"type": "string", "maxLength": 1}, '" "', '"  a"'),
        ({"enum": [" a"]}, '" a"', '"  a"'),
    ],
)
def test_only_the_valid_text_can_be_written(schema, valid, invalid):
    assert masks_admit(schema, valid, BACKEND)
    assert not admits(schema, invalid, BACKEND)


@pytest.mark.parametrize(
    "schema", [dict[str, bool], OPTIONAL, list[list[bool]], dict[str, list[int | None]], {}]
)
def test_walks_that_favour_punctuation_are_valid(schema):
    for seed in range(4):
        guide = guide_for(schema, BACKEND, **closing(20))
        constraint_for(schema).parse(walk(guide, random.Random(seed), 20, punctuation=0.9))
