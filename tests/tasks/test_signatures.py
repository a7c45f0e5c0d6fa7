"""Ordinary functions as tools: what the model is shown of each, and how it is called."""

import math
from dataclasses import dataclass
from functools import partial, update_wrapper, wraps
from typing import TYPE_CHECKING, Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from asyncsdk import Client, ToolCall
from asyncsdk.testing import ScriptedEngine

if TYPE_CHECKING:
    from sqlite3 import Connection, Row


class Pt(BaseModel):
    x: int
    y: int = 0


async def shown(*tools):
    async with Client(engine := ScriptedEngine("Hello")) as client:
        await client.step("Hi", tools=tools)
    return [definition["function"] for definition in engine.requests[0].tools.definitions]


async def returned(tool, name, **arguments):
    async with Client(ScriptedEngine(ToolCall("", name, arguments), "Done")) as client:
        return (await client.run("Go", tools=[tool])).messages[2]["content"]


async def test_a_definition_comes_from_the_signature_and_the_docstring():
    def book(
        room: Literal["hall", "attic"],
        title: Annotated[str, Field(max_length=9), "For the door."],
        key: str,
        nights: int = Field(1, ge=1, description="How long"),
        guests: Annotated[int, "Adults."] | None = 2,
        note=None,
    ):
        """Book a room.

        It is free.

        :param room: Which
            one.
        """

    (definition,) = await shown(partial(book, key="secret"))
    assert definition == {
        "name": "book",
        "description": "Book a room. It is free.",
        "parameters": {
            "type": "object",
            "properties": {
                "room": {"description": "Which one.", "enum": ["hall", "attic"], "type": "string"},
                "title": {"description": "For the door.", "maxLength": 9, "type": "string"},
                "nights": {
                    "description": "How long",
                    "minimum": 1,
                    "type": "integer",
                    "default": 1,
                },
                "guests": {
                    "description": "Adults.",
                    "anyOf": [{"type": "integer"}, {"type": "null"}],
                    "default": 2,
                },
                "note": {"default": None},
            },
            "required": ["room", "title"],
        },
    }


def google(days: int):
    """Forecast.

    Args:
        days: How many.

    Only for Europe.

    Note:
        It is slow.

    Returns:
        One line: the weather.

    Raises:
        KeyError: Never.

    Example:
        google(1001)
    """


def numpy(days: int):
    """Forecast.

    Only for Europe.

    Parameters
    ----------
    days : int
        How many.

    Returns
    -------
    str
        One line: the weather.

    Note
    ----
    It is slow.

    Examples
    --------
    >>> numpy(1001)
    """


def sphinx(days: int):
    """Forecast.

    Only for Europe. Note: It is slow.

    :param days: How many.
    :returns: One line: the weather.
    """


@pytest.mark.parametrize("tool", [google, numpy, sphinx])
async def test_the_model_sees_all_of_a_docstring_but_its_examples_and_errors(tool):
    (definition,) = await shown(tool)
    assert definition["description"] == (
        "Forecast. Only for Europe. Note: It is slow. Returns: One line: the weather."
    )
    assert definition["parameters"]["properties"]["days"]["description"] == "How many."


@pytest.mark.parametrize(
    ("text", "description", "note"),
    [
        ("Warnings:\n    It charges.", "Warnings: It charges.", None),
        ("Note: only if paid\n    and once.", "Note: only if paid and once.", None),
        ("See https://a.example: it helps.", "See https://a.example: it helps.", None),
        ("Steps:\n1. Ask.\n2. Do.", "Steps: 1. Ask. 2. Do.", None),
        ("Args:\n    city - Its name.", "", "Its name."),
        ("Arguments:\ncity -- Its name.\n\nSlow.", "Slow.", "Its name."),
        ("Args:\n    city (str): Its\n    full name.", "", "Its full name."),
        ("Args:\n\n    - `city`: Its name.\n    - `key`: Bound.", "", "Its name."),
        ("Args:\n    All are optional.", "All are optional.", None),
        ("Attributes:\n    city: Its name.\nSlow.", "Slow.", "Its name."),
        ("@param city: Its name.\n@raise KeyError: Never.", "", "Its name."),
        (":param str city: Its name.\n:type city: str\n\nSlow.", "Slow.", "Its name."),
        ("\nParameters\n---\ncity\n    Its name.\n\nIt is slow.", "It is slow.", "Its name."),
        ("\nReturns\n---\nThe weather.", "Returns: The weather.", None),
        ("Example:\n>>> do('Oslo')\n'Rain'\n\nSlow.", "Slow.", None),
        ("Example usage::\n\n    do('Oslo')\n\nSlow.", "Slow.", None),
        ("Example: do('Oslo')\nSlow.", "Slow.", None),
        (">>> do('Oslo')\n'Rain'", "", None),
    ],
)
async def test_no_layout_loses_text_or_shows_an_example(text, description, note):
    def do(city: str): ...

    do.__doc__ = f"Do it.\n{text}"
    (definition,) = await shown(do)
    assert definition["description"] == f"Do it. {description}".strip()
    assert definition["parameters"]["properties"]["city"].get("description") == note


async def test_a_fields_description_and_its_factory_go_with_a_note_and_a_default():
    def tag(names: Annotated[list[str], Field(default_factory=list, description="A."), "B."] = ()):
        return len(names)

    (definition,) = await shown(tag)
    assert definition["parameters"]["properties"]["names"]["description"] == "A. B."


class Route(BaseModel):
    stops: list["Pt"] = Field(default_factory=list)


@dataclass
class Map:
    class Zoom(BaseModel):
        level: int

    centre: "Pt | None" = None

    def draw(self, zoom: "Zoom"):
        return zoom.level


async def test_classes_and_their_methods():
    assert [each["description"] for each in await shown(Route, Map)] == ["", ""]
    assert await returned(Route, "Route") == '{"stops":[]}'
    assert await returned(Map().draw, "draw", zoom={"level": 3}) == "3"


@pytest.mark.parametrize("default", [math.inf, object(), "long " * 100], ids=type)
async def test_a_default_that_cannot_be_shown_still_applies(default):
    def is_default(value=default):
        return value is default

    assert (await shown(is_default))[0]["parameters"]["properties"] == {"value": {}}
    assert await returned(is_default, "is_default") == "true"


def total(database: "Connection", points: list["Pt"], token: "Row", scale: "int" = 1) -> "Row":
    """Add up some points.

    Args:
        token: A secret.
    """
    return f"{database} {token} {scale * sum(point.x for point in points)}"


def logged(function):
    @wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def bound():
    return partial(total, "db", token="secret")


@pytest.mark.parametrize(
    "tool",
    [
        bound(),
        update_wrapper(bound(), total),
        partial(update_wrapper(partial(total, "db"), total), token="secret"),
        logged(update_wrapper(bound(), total)),
        partial(logged(total), "db", token="secret"),
    ],
)
async def test_only_the_types_of_open_parameters_need_to_exist_and_the_rest_stays_hidden(tool):
    (definition,) = await shown(tool)
    assert (definition["name"], definition["description"]) == ("total", "Add up some points.")
    assert list(definition["parameters"]["properties"]) == ["points", "scale"]
    assert "secret" not in str(definition)
    assert await returned(tool, "total", points=[{"x": 1}, {"x": 2}]) == "db secret 3"


async def test_partials_keep_their_own_names_and_docstrings():
    red, blue = bound(), bound()
    red.__name__, blue.__name__, blue.__doc__ = "red", "blue", "Add up blue points."
    assert [(each["name"], each["description"]) for each in await shown(red, blue)] == [
        ("red", "Add up some points."),
        ("blue", "Add up blue points."),
    ]


@dataclass
class Search:
    key: str = "secret"

    async def __call__(self, near: "Pt") -> "Row":
        """Find a shop.

        Args:
            near: Where.
        """
        return near.x


class DescribedSearch(Search):
    """Searches the map."""


class Ping:
    """Ping the server."""

    def __call__(self): ...


async def test_a_callable_object_is_described_by_its_class_and_its_call():
    definitions = await shown(Search(), DescribedSearch(), Ping())
    descriptions = [each["description"] for each in definitions]
    assert descriptions == ["Find a shop.", "Searches the map. Find a shop.", "Ping the server."]
    assert definitions[0]["parameters"]["properties"]["near"]["description"] == "Where."
    assert await returned(Search(), "Search", near={"x": 4}) == "4"


async def test_a_given_definition_loses_no_rule_and_is_not_changed():
    parameters = {
        "properties": {
            "title": {"title": "Title", "type": "string"},
            "when": {"title": "Day of arrival", "const": {"title": "when", "b": 1, "a": 2}},
        },
        "additionalProperties": False,
    }
    (definition,) = await shown({"name": "book", "parameters": parameters})
    assert definition["parameters"]["properties"] == {
        "title": {"type": "string"},
        "when": parameters["properties"]["when"],
    }
    assert list(definition["parameters"]["properties"]["when"]["const"]) == ["title", "b", "a"]
    assert "title" in parameters["properties"]["title"]
