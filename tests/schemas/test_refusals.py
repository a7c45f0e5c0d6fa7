"""A constraint that is broken, or that could take minutes, gets an answer or a clear refusal."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Annotated, Literal, NamedTuple

import pytest
from pydantic import AfterValidator, Field, create_model

from asyncsdk import Choice, Grammar, Regex, SchemaError
from asyncsdk.schemas import limits
from asyncsdk.schemas.constraint import constraint_for
from asyncsdk.testing import writable
from tests.schemas.answers import value_of


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ("a string", "is not a schema"),
        (["a", "b"], "Choice"),
        (type("Opaque", (), {}), "has no JSON Schema"),
        (Iterable[int], "Use a list"),
        ({"type": "strung"}, "broken at #/type"),
        ({"enum": [{1, 2}]}, "not JSON"),
        ({"pattern": "("}, "pattern at #"),
        ({"$ref": "https://schemas.invalid/a.json"}, "never fetched"),
        ({"items": {"$ref": "#/$defs/missing"}}, "at #/items"),
        ({"type": "integer", "minimum": 2, "maximum": 1}, "No value"),
        ({"properties": {"a": {"$ref": "#"}}, "required": ["a"]}, "No value"),
        ({"$ref": "#/parts/a", "parts": {"a": {"type": 5}}}, "part of the schema is broken"),
        ({"$id": "x://[", "items": {"$id": "b"}}, "part of the schema is broken"),
        ({"$schema": "http://json-schema.org/draft-03/schema#", "items": 1}, "broken at #/items"),
        ({"properties": {"a": {}}, "additionalProperties": False, "minProperties": 2}, "No value"),
        (Grammar("start: /a*/"), "can match empty text"),
        (Grammar("start: A\nA: /(/"), "broken"),
        (Grammar('begin: "a"'), "no `start`"),
        ({"minItems": 10**9}, "too large"),
        (Grammar(r"root ::= [\w]"), "no escape"),
        (Regex("("), "broken"),
        (Choice([]), "at least one"),
        (Choice([1]), "strings or Enum"),
        (Grammar("start: missing"), "broken"),
        (Grammar("start: A\n%import .secrets.A"), "only Lark's own"),
        (Grammar('rule ::= "a"'), "no `root`"),
        (Grammar("root ::= missing"), "does not define"),
        (Grammar('root ::= "a"', syntax="lark"), "lark grammar is broken"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unusable_constraints_are_refused(schema, message):
    with pytest.raises(SchemaError, match=message):
        constraint_for(schema)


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
    "text",
    [
        'start: (("a"~999)~999)~999',
        'start: A~999\nA: "a"~999',
        'root ::= (("a"{999}){999}){999}',
        "root ::= ([a-z]{999,}){999,1000}",
    ],
)
def test_a_grammar_whose_sentences_are_all_huge_is_refused(text):
    with pytest.raises(SchemaError, match="100,000 characters in its shortest sentence"):
        writable(Grammar(text), "a")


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


def double(x: int, times: int = 2):
    raise AssertionError


async def fetch(x: int):
    raise AssertionError


async def produce(x: int):
    yield x


class Doubler:
    def double(self, x: int):
        raise AssertionError

    def __call__(self, x: int):
        raise AssertionError


CALLABLES = {
    "function": double,
    "partial": partial(double, times=3),
    "method": Doubler().double,
    "in a list": list[double],
    "lambda": lambda x: x,
    "async": fetch,
    "async generator": produce,
    "async partial": partial(fetch),
    "async field": create_model("M", x=(fetch, ...)),
    "lambda in a list": list[lambda x: x],
    "callable object": Doubler(),
    "Callable": Callable[[int], int],
}


@pytest.mark.parametrize("name", CALLABLES)
async def test_a_callable_is_refused_and_never_called(name):
    """Pydantic would call it with what the model wrote."""
    with pytest.raises(SchemaError, match=r"is not a schema|has no JSON Schema"):
        await value_of(CALLABLES[name], {"x": 2})


@pytest.mark.filterwarnings("error")
async def test_named_tuples_and_validators_are_not_functions():
    class Point(NamedTuple):
        x: Annotated[int, AfterValidator(lambda x: x + 1)]

    assert await value_of(Point, [1]) == Point(2)
