"""The scanner of JSON text, at every cut."""

import json
from functools import reduce
from operator import getitem

import pytest
from hypothesis import given

from asyncsdk.support.json_text import JsonScanner, marks_in
from tests.calls.test_partials import DOCUMENTS


def described(marks, text):
    return [(mark.kind, mark.path, text[mark.start : mark.end]) for mark in marks]


def test_each_key_and_value_is_marked_with_its_path():
    text = '{"a" : [1, {}], "b": "x"}'
    marks = marks_in(text)
    assert described(marks, text) == [
        ("open", (), "{"),
        ("key", ("a",), '"a" :'),
        ("open", ("a",), "["),
        ("scalar", ("a", 0), "1"),
        ("open", ("a", 1), "{"),
        ("close", ("a", 1), "{}"),
        ("close", ("a",), "[1, {}]"),
        ("key", ("b",), '"b":'),
        ("scalar", ("b",), '"x"'),
        ("close", (), text),
    ]
    assert [mark.path for mark in marks if mark.is_leaf] == [("a", 0), ("a", 1), ("b",)]
    assert all(
        one.is_at(other.path) == (one.path == other.path) for one in marks for other in marks
    )


@given(DOCUMENTS)
def test_the_marks_agree_with_json_loads_however_the_text_is_cut(text):
    scanner = JsonScanner()
    marks = [mark for character in text for mark in scanner.feed(character)] + scanner.finish()
    assert described(marks, text) == described(marks_in(text), text)
    for mark in marks:
        value = reduce(getitem, mark.path, json.loads(text))
        if mark.kind in ("scalar", "close"):
            assert json.loads(text[mark.start : mark.end]) == value
        if mark.kind == "scalar":
            assert mark.value == value


@pytest.mark.parametrize(
    ("text", "end", "is_broken", "open_string"),
    [
        ('{"a": "}"} and more', 10, False, None),
        ("[12", None, False, None),
        ('{"ke', None, False, None),
        ('{"key": "va\\u00', None, False, "va"),
        ('["a\\ud83c', None, False, "a"),
        ("[1, oops, 2]", None, True, None),
        ('{"a" 1}', None, True, None),
        ("[1}", None, True, None),
    ],
)
def test_it_says_where_the_text_stands(text, end, is_broken, open_string):
    scanner = JsonScanner()
    scanner.feed(text)
    assert (scanner.end, scanner.is_broken, scanner.open_string()) == (end, is_broken, open_string)


def test_depth_is_not_limited_by_the_stack():
    *_, deepest = marks_in("[" * 100_000)
    assert len(deepest.path) == 99_999
    assert not deepest.is_at((0,))
