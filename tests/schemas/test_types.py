"""What a type lets the model write can be read back, and its other rules are named."""

import dataclasses
import json
from datetime import date
from decimal import Decimal
from enum import Enum, IntEnum, StrEnum
from typing import Annotated, Literal
from uuid import UUID

import pydantic.dataclasses
import pytest
from pydantic import (
    AfterValidator,
    AliasChoices,
    AliasGenerator,
    AliasPath,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    RootModel,
    WithJsonSchema,
    WrapValidator,
    create_model,
)
from pydantic_core import to_jsonable_python

from asyncsdk import Choice, InvalidOutputError
from asyncsdk.schemas.constraint import constraint_for
from asyncsdk.schemas.programs import program_for
from tests.schemas.answers import items_of, value_of

VALUES = ["cat", 7, Decimal("1.50"), date(2025, 3, 14), (1, "a"), b"x", UUID(int=1), {"a": (1,)}]


class Pet(Enum):
    CAT = "cat"
    DOG = "dog"


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("value", VALUES, ids=repr)
async def test_a_member_is_read_from_its_json(value, strict):
    kind = Enum("Kind", {"ONE": value, "OTHER": "other"})
    config = ConfigDict(strict=strict)
    model = create_model("M", __config__=config, whole=kind, again=kind, one=Literal[kind.ONE])
    reply = dict.fromkeys(model.model_fields, to_jsonable_python(value)) | {"again": "other"}
    expected = model(whole=kind.ONE, again=kind.OTHER, one=kind.ONE)
    assert await value_of(model, reply) == expected
    assert await items_of(list[model], [reply]) == [expected]
    with pytest.raises(InvalidOutputError, match="one: Input should be"):
        await value_of(model, reply | {"one": "other"})


async def test_members_as_tags_and_keys():
    cat, dog = (create_model(pet.name, kind=Literal[pet]) for pet in Pet)
    tagged = Annotated[cat | dog, Field(discriminator="kind")]
    assert await value_of(tagged, {"kind": "dog"}) == dog(kind=Pet.DOG)
    for value in VALUES[:4]:
        kind = Enum("Kind", {"ONE": value})
        assert await value_of(dict[kind, kind], {str(value): value}) == {kind.ONE: kind.ONE}
    assert await value_of(dict[Literal[1, 2], int], {"2": 0}) == {2: 0}
    assert await value_of(list[Literal[b"x", 1, True]], ["x", 1, True]) == [b"x", 1, True]


@pytest.mark.parametrize(("base", "value"), [(StrEnum, "red"), (IntEnum, 1), (Enum, "red")])
async def test_a_class_that_is_defined_again_gives_its_own_members(base, value):
    for _ in range(2):
        colour = base("Colour", {"RED": value})
        for schema in (Choice(colour), Choice([colour.RED])):
            assert await value_of(schema, str(value)) is colour.RED
        for schema in (colour, Literal[colour.RED], Literal[colour.RED] | None):
            assert await value_of(schema, json.dumps(value)) is colour.RED
            assert (await value_of(list[schema], [value]))[0] is colour.RED
        model = create_model("M", x=int)
        assert type(await value_of(model, {"x": 1})) is model


@pytest.mark.parametrize(
    "validator",
    [
        AfterValidator(lambda value: value),
        BeforeValidator(lambda value: value),
        WrapValidator(lambda value, handler: handler(value)),
    ],
    ids=lambda validator: type(validator).__name__,
)
@pytest.mark.parametrize(
    ("kind", "rule", "named"),
    [
        (str, Field(pattern="^a+$"), ["pattern"]),
        (str | None, Field(pattern="^a+$"), ["pattern"]),
        (Decimal, Field(max_digits=3, decimal_places=1), ["decimal_places", "max_digits"]),
        (Decimal, Field(ge=1), ["minimum"]),
        (date, Field(gt=date(2020, 1, 1)), ["exclusiveMinimum"]),
        (dict[str, int], Field(min_length=2), ["minLength"]),
        (list[int] | None, Field(max_length=2), ["maxLength"]),
        (str, Field(max_length=2), []),
        (list[int], Field(max_length=2), []),
        (int, Field(ge=1), []),
    ],
)
def test_a_rule_after_a_validator_is_enforced_or_named(kind, validator, rule, named):
    spec = constraint_for(create_model("M", x=Annotated[kind, validator, rule])).spec
    program = program_for(spec, "llguidance")
    assert [(rule.path, rule.keyword) for rule in program.unenforced] == [
        ("#/properties/x", keyword) for keyword in named
    ]
    assert "$unenforced" not in program.text


@pytest.mark.parametrize("order", [1, -1])
def test_renamed_bounds_keep_their_order_since_checkpoints_hash_the_text(order):
    bounds = dict([("ge", 0), ("multiple_of", 2), ("le", 9 + order)][::order])
    spec = constraint_for(Annotated[int, WithJsonSchema(bounds)]).spec
    assert list(json.loads(spec.source)) == ["minimum", "multipleOf", "maximum"][::order]


async def test_a_pattern_applies_to_what_the_validator_returns():
    for validator in (AfterValidator(str.lower), PlainValidator(str.lower)):
        schema = Annotated[str, validator, Field(pattern="^a+$")]
        assert program_for(constraint_for(schema).spec, "llguidance").unenforced
        assert await value_of(schema, '"AA"') == "aa"


class Aliases(BaseModel):
    plain: int = Field(validation_alias="in")
    choices: int = Field(validation_alias=AliasChoices(AliasPath("a", 0), "b", "c"))
    written: int = Field(serialization_alias="out")
    both: int = Field(validation_alias="out", serialization_alias="in")


class Pathed(BaseModel):
    x: int = Field(validation_alias=AliasPath("a", 0))


class Generated(BaseModel, alias_generator=AliasGenerator(validation_alias=str.upper)):
    x: int


class ByName(BaseModel, validate_by_alias=False):
    x: int = Field(alias="y")


@pydantic.dataclasses.dataclass
class Checked:
    x: int = Field(validation_alias="y")


@dataclasses.dataclass
class Holder:
    inner: dict[str, list[Generated]]


@pytest.mark.parametrize(
    "reply",
    [
        Aliases(**{"in": 1, "c": 2, "written": 3, "out": 4}),
        Pathed(a=[1]),
        Generated(X=1),
        ByName(x=1),
        Checked(y=1),
        Holder({"a": [Generated(X=1)]}),
        RootModel[tuple[Generated, int]]((Generated(X=1), 2)),
    ],
    ids=lambda reply: type(reply).__name__,
)
async def test_a_scripted_model_is_written_as_validation_reads_it(reply):
    assert await value_of(type(reply), reply) == reply


async def test_members_with_no_json_form_are_left_to_the_users_validator():
    opaque = Enum("Opaque", {"A": object()})
    by_name = BeforeValidator(lambda name: opaque[name])
    schema = Annotated[opaque, by_name, WithJsonSchema({"enum": ["A"]})]
    assert await value_of(schema, '"A"') is opaque.A


@pytest.mark.parametrize("schema", [dict[str, float], list[dict] | dict, {"type": "object"}])
async def test_no_value_is_lost_to_a_key_that_is_written_twice(schema):
    assert await value_of(schema, '{"Tea": 2.5, "Tea": 2.5}') == {"Tea": 2.5}
    with pytest.raises(InvalidOutputError, match="'Tea' has two values"):
        await value_of(schema, '{"Tea": 2.5, "Tea": 3}')


async def test_digits_that_overflow_a_float_are_not_infinity():
    assert await value_of(int, "9" * 40) == 10**40 - 1
    with pytest.raises(InvalidOutputError, match="not a finite number"):
        await value_of(float, "9" * 400)
