"""Constraints that could take minutes or give a bare error get an answer, or a clear refusal."""

from typing import Literal

import pytest
from pydantic import Field, create_model

from asyncsdk import Choice, Grammar, Regex, SchemaError
from asyncsdk.schemas import limits
from asyncsdk.schemas.constraint import constraint_for
from asyncsdk.testing import writable

SIZE = 200
LONG_LISTS = {
    "overlapping enums": {"allOf": [{"enum": [*range(SIZE)]}, {"enum": [*range(7, SIZE + 7)]}]},
    "an excluded enum": {"enum": [*range(SIZE)], "not": {"enum": [*range(-SIZE, 7)]}},
    "oneOf of constants": {"oneOf": [{"const": n + 7, "title": str(n)} for n in range(SIZE)]},
    "anyOf of constants": {"anyOf": [{"const": n + 7} for n in range(SIZE)]},
}


@pytest.mark.parametrize("name", LONG_LISTS)
def test_a_long_list_takes_a_few_steps_for_each_member(name, monkeypatch):
    monkeypatch.setattr(limits, "REWRITE_STEPS", 20 * SIZE)
    assert writable(LONG_LISTS[name], "7")
    assert not writable(LONG_LISTS[name], "6")


def test_members_of_an_enum_are_not_compared_in_pairs():
    comparisons = []

    class Counted(int):
        __hash__ = int.__hash__

        def __eq__(self, other):
            comparisons.append(other)
            return int(self) == other

    document = constraint_for({"enum": [*range(SIZE)]}).structure.document
    assert document.allows(document.root, Counted(SIZE - 1))
    assert len(comparisons) == 1


def test_rules_that_multiply_are_refused_by_their_steps(monkeypatch):
    monkeypatch.setattr(limits, "REWRITE_STEPS", 5000)
    schema = {"enum": [*range(100)], "allOf": [{"minimum": -n} for n in range(100)]}
    with pytest.raises(SchemaError, match="limit of 5,000 steps"):
        constraint_for(schema)


@pytest.mark.parametrize(
    "source",
    [
        'start: (("a"~999)~999)~999',
        'start: A~999\nA: "a"~999',
        'root ::= (("a"{999}){999}){999}',
        "root ::= ([a-z]{999,}){999,1000}",
    ],
)
def test_a_grammar_whose_sentences_are_all_huge_is_refused(source):
    with pytest.raises(SchemaError, match="100,000 characters in its shortest sentence"):
        writable(Grammar(source), "a")


def test_a_huge_branch_of_a_grammar_is_not_offered():
    grammar = Grammar('start: "b" | (("a"~999)~999)~999')
    assert writable(grammar, "b")
    assert not writable(grammar, "a")


@pytest.mark.parametrize(
    "schema",
    [
        {"const": "\ud800"},
        {"properties": {"a\ud800": {}}},
        {"description": "\ud800"},
        {"pattern": "\ud800"},
        {"pattern": r"\ud800"},
        Literal["\ud800"],
        create_model("Note", text=(str, Field(description="\ud800"))),
        Regex("\ud800"),
        Regex(r"a\x{d800}"),
        Choice(["a", "\ud800"]),
        Grammar('start: "\ud800"'),
        Grammar(r'start: "\ud800"'),
        Grammar(r'root ::= "\ud800"'),
    ],
    ids=lambda schema: "",
)
def test_a_lone_surrogate_is_named(schema):
    with pytest.raises(SchemaError, match=r"surrogate") as caught:
        writable(schema, "a")
    str(caught.value).encode()  # The message itself can be printed.


def test_a_range_of_surrogates_is_an_empty_set():
    assert writable(Regex(r"[^\ud800-\udfff]|[\ud800-\udbff][\udc00-\udfff]"), "😀")


@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": "#"},
        {"type": "integer", "allOf": [{"$ref": "#"}]},
        {"properties": {"a": {"$ref": "#/properties/a"}}},
        {"$ref": "#/$defs/a", "$defs": {"a": {"$ref": "#/$defs/b"}, "b": {"$ref": "#/$defs/a"}}},
    ],
)
def test_a_cycle_of_references_is_named(schema):
    with pytest.raises(SchemaError, match=r"cycle .*: #\S* -> #") as caught:
        constraint_for(schema)
    assert caught.value.keyword == "$ref"
