from datetime import date
from typing import Literal

from pydantic import BaseModel, Field, create_model

from asyncsdk import Quote
from asyncsdk.schemas.constraint import constraint_for


def shown(**fields):
    """The lines after the opening words, which the benchmark judges and no test."""
    prompt = constraint_for(create_model("Answer", **fields)).schema_prompt
    return prompt[prompt.index("{") :].splitlines()


def test_enums_dates_descriptions_and_examples():
    *lines, last = shown(
        vendor=(Quote, Field(description="Who sent\n it", examples=["Acme"])),
        status=Literal["paid", "due"],
        kind=Literal["bill"],
        due=date | None,
    )
    assert "null" in last
    assert lines == [
        '{"vendor": "...", "status": "...", "kind": "bill", "due": "YYYY-MM-DD"}',
        'vendor: Who sent it (such as "Acme")',
        "status is one of: paid, due.",
    ]


def test_an_enum_is_listed_whole_or_not_at_all():
    assert shown(label=Literal[*map(str, range(200))])[1].endswith("198, 199.")
    assert shown(label=Literal[*map(str, range(2000))]) == ['{"label": "..."}']


def test_the_members_of_a_union_have_their_names():
    class Cat(BaseModel):
        lives: int

    class Dog(BaseModel):
        tricks: int

    assert shown(pet=Cat | Dog) == ['{"pet": Cat {"lives": integer} or Dog {"tricks": integer}}']


def test_a_field_that_two_models_share_has_one_list_and_commas_are_quoted():
    near = create_model("Near", city=Literal["Paris, TX", "Austin"])
    far = create_model("Far", city=Literal["Paris", "Austin"])
    assert shown(to=near | far)[1:] == ['to.city is one of: "Paris, TX", Austin, Paris.']


def test_a_large_schema_is_shown_in_brief():
    leaf = {"properties": {f"field{n}": {"description": "word " * 20} for n in range(100)}}
    prompt = constraint_for({"properties": {"first": leaf, "last": leaf}}).schema_prompt
    assert len(prompt) < 200
    assert '"last"' in prompt
