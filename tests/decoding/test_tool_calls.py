"""Random walks through the mask of a turn with tools, read back as the engines read them."""

import json
import random
from dataclasses import replace
from typing import Any, Literal

import jsonschema
import llguidance
import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from pydantic import BaseModel, Field

from asyncsdk import Quote, Regex, SchemaError
from asyncsdk.decoding.drafts.drafter import AcceptanceRates, Drafter, Effort
from asyncsdk.decoding.guide import Guide
from asyncsdk.decoding.router import Router
from asyncsdk.decoding.vocabulary import Vocabulary
from asyncsdk.errors import UnquotableError
from asyncsdk.formats.find_tool_calls import EACH_IN_TAGS, PLAIN
from asyncsdk.formats.tool_call_reader import ToolCallReader
from asyncsdk.formats.tool_calls import Members, ToolCallFormat, ToolCallRules
from asyncsdk.protocol.hook import Guidance
from asyncsdk.schemas.constraint import constraint_for
from asyncsdk.types.messages import BETWEEN_TEXTS, NOT_TEXT
from asyncsdk.types.tools import joined_tool_calls
from tests.decoding.harness import (
    EOS,
    allowed,
    can_write,
    closed_walk,
    closing,
    completed,
    router,
    text_of,
    vocabulary,
    walk,
)
from tests.models import BACKENDS, THINKER
from tests.toolkit import Total

UNTAGGED = ToolCallFormat('{"name": "', '", "parameters": ', None, "}")
FORMATS = [PLAIN, EACH_IN_TAGS, UNTAGGED]


def arguments(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


SCHEMAS = {
    "price": arguments(item={"type": "string"}),
    "price.all": arguments(),
    "cool": arguments(by={"type": "integer", "multipleOf": 5}, rooms={"type": "array"}),
}
CALLS = [("cool", '{"by": -15, "rooms": ["hall"]}'), ("price", '{"item": "} </tool_call>"}')]


def rules_for(format, *, allows_text, schemas=SCHEMAS):
    return ToolCallRules(format, schemas, format.separator is not None, allows_text, {})


def guide_for(rules, answer=None, backend="auto", source=None, **keywords):
    spec = answer and constraint_for(answer).spec
    sent = Guidance(spec, {"backend": backend}, tool_calls=replace(rules, source=source)).encode()
    return Guide(router().route(Guidance.decode(sent)).result(), vocabulary(), [EOS], **keywords)


def read(rules, output, size):
    reader, text, pieces = ToolCallReader(rules), "", []
    for start in range(0, len(output), size):
        more = reader.read(output[start : start + size], is_last=start + size >= len(output))
        text, pieces = text + more[0], [*pieces, *more[1]]
    return text, joined_tool_calls(pieces)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("answer", [None, Total, Regex("[0-9]+")])
def test_a_schema_never_stops_a_call(format, answer):
    calls = CALLS if format.separator else CALLS[:1]
    rules = rules_for(format, allows_text=answer is None)
    assert can_write(guide_for(rules, answer), format.write(calls))
    assert (
        read(rules, format.write(calls), 1) == read(rules, format.write(calls), 999) == ("", calls)
    )
    for wrong in ([("price", "{}")], [("cool", '{"by": 4, "rooms": []}')]):
        assert not can_write(guide_for(rules, answer), format.write(wrong))
    # With no tag, JSON that names no tool is a plain answer.
    is_text = format is UNTAGGED and answer is None
    assert can_write(guide_for(rules, answer), format.write([("pride", "{}")])) == is_text


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_answer_may_start_as_a_call_does(backend):
    answer = arguments(name={"type": "string"})
    rules = rules_for(UNTAGGED, allows_text=False)
    for text in ('{"name": "price"}', '{"name": "Ana"}'):
        assert can_write(guide_for(rules, answer, backend), text)
        assert read(rules, text, 3) == (text, [])
    assert can_write(guide_for(rules, answer, backend), UNTAGGED.write(CALLS[:1]))
    assert not can_write(guide_for(rules, answer, backend), '{"name": 4}')


@pytest.mark.parametrize("size", [1, 7, 999])
def test_text_may_come_before_a_tag_but_never_holds_a_broken_call(size):
    rules = rules_for(EACH_IN_TAGS, allows_text=True)
    said = "If a < b, I use <tool> 12e456789.\n"
    for calls in (CALLS, []):
        output = said + (EACH_IN_TAGS.write(calls) if calls else "<tool_")
        assert can_write(guide_for(rules), output)
        assert read(rules, output, size) == (said if calls else output, calls)
    assert not can_write(guide_for(rules), "So <tool_call>price()</tool_call>")


def test_one_call_only_and_none_at_all():
    single = ToolCallRules(PLAIN, SCHEMAS, several=False, allows_text=False, tokens={})
    assert can_write(guide_for(single), PLAIN.write(CALLS[:1]))
    assert not can_write(guide_for(single), PLAIN.write(CALLS))
    assert not can_write(guide_for(single), "No.")
    none = rules_for(PLAIN, allows_text=True, schemas={})
    assert can_write(guide_for(none), "<b>84</b>, and 84 < 90.")
    assert not can_write(guide_for(none), " <tool_calls>")


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("answer", [None, Total])
@pytest.mark.parametrize("seed", range(4))
def test_closing_ends_any_walk_in_calls_that_fit(format, answer, seed):
    rules = rules_for(format, allows_text=answer is None)
    guide = guide_for(rules, answer, **closing(50))
    start = format.opening + (format.head("cool") if format is UNTAGGED else "")
    opening = vocabulary().encode(start.encode())
    assert guide.consume(opening) == len(opening)
    output = closed_walk(guide, random.Random(seed), 50 - len(opening), punctuation=0.1)
    text, calls = read(rules, output, 5)
    assert (text, bool(calls)) == ("", True)
    for name, written in calls:
        jsonschema.validate(json.loads(written), SCHEMAS[name])


SAID = BETWEEN_TEXTS.join(["Find Ana Diaz", "Zoë now."])
QUOTES = (("Ana Diaz", True), ("Zoë", True), ("Bob", False), ("Diaz \uffff Zoë", False))


def test_a_call_with_nothing_to_quote_is_reported_as_such_and_text_is_still_allowed():
    quote = json.loads(constraint_for(Quote).spec.source)
    rules = rules_for(PLAIN, allows_text=True, schemas={"find": arguments(who=quote)})
    assert can_write(guide_for(rules, source=NOT_TEXT), "Who?")
    guide = guide_for(rules, source=NOT_TEXT)
    begun, _ = PLAIN.write([("find", '{"who": "Ana"}')]).split('"Ana"')
    count = guide.consume(vocabulary().tokenizer.tokenize_str(begun))
    guide.fill(np.zeros(vocabulary().mask_length, np.int32))
    assert isinstance(guide.enforcement().failure(), UnquotableError)
    guide.rollback(count)  # It was only a draft.
    assert (guide.enforcement().failure(), can_write(guide, "Who?")) == (None, True)


def test_a_quote_in_the_arguments_is_held_to_the_source():
    quote = json.loads(constraint_for(Quote).spec.source)
    rules = rules_for(PLAIN, allows_text=True, schemas={"find": arguments(who=quote)})
    for name, is_writable in QUOTES:
        output = PLAIN.write([("find", f'{{"who": "{name}"}}')])
        assert can_write(guide_for(rules, source=SAID), output) == is_writable


@pytest.mark.parametrize("answer", [None, Total])
def test_the_fixed_parts_of_a_call_are_drafted(answer):
    guide = guide_for(rules_for(PLAIN, allows_text=answer is None), answer)
    guide.consume(vocabulary().encode(b'<tool_call>[{"name": "c'))
    drafter = Drafter(vocabulary(), AcceptanceRates(), [1], guide, greedy=True, guessing=False)
    guide.consume(drafter.draft(guide.answer, 16, Effort(0.2)))
    assert text_of(guide).startswith('<tool_call>[{"name": "cool", "arguments": {"by":')
    assert guide.text_state.is_json


def test_a_broken_schema_names_its_tool():
    rules = rules_for(PLAIN, allows_text=True, schemas={"odd": {"$ref": "#/nowhere"}})
    with pytest.raises(SchemaError, match=r"In the tool 'odd'.*points to no schema"):
        guide_for(rules)


@pytest.mark.parametrize("format", FORMATS)
def test_a_call_that_is_cut_off_anywhere_is_never_read_as_text(format):
    rules, whole = rules_for(format, allows_text=True), format.write(CALLS[:1])
    for end in range(len(format.starts(["cool"])[0].trigger), len(whole)):
        text, calls = read(rules, whole[:end], 3)
        assert (text, len(calls)) == ("", 1)


@pytest.fixture(scope="module")
def tagging():
    """A tokenizer in which `<tool_call>` is one token."""
    with open(hf_hub_download(THINKER, "tokenizer.json"), encoding="utf-8") as file:
        tokenizer = llguidance.LLTokenizer(file.read(), eos_token=128012)
    return Router(Vocabulary.from_llguidance(tokenizer, tokenizer.vocab_size))


@pytest.mark.parametrize("answer", [None, Total])
@pytest.mark.parametrize("max_tokens", [None, 80])
def test_a_call_can_be_written_in_the_tokens_that_the_model_was_trained_on(
    tagging, answer, max_tokens
):
    tags = {"<tool_call>": 128015, "</tool_call>": 128016}
    rules = replace(rules_for(EACH_IN_TAGS, allows_text=answer is None), tokens=tags)
    compiled = tagging.route(
        Guidance(answer and constraint_for(answer).spec, tool_calls=rules)
    ).result()
    guide = Guide(
        compiled, tagging.vocabulary, [128012], **closing(max_tokens) if max_tokens else {}
    )
    output = EACH_IN_TAGS.write([CALLS[0], ("price", '{"item": "lamp"}')])
    usual = [*tagging.vocabulary.tokenizer.tokenize_str(output), 128012]
    assert tagging.vocabulary.pieces[usual[0]] == b""
    for _ in range(2):
        for token in usual:
            assert token in allowed(guide), text_of(guide)
            guide.consume([token])
        assert (text_of(guide), guide.stopped) == (output, True)
        guide.rollback(len(usual))
    guide.consume(usual[:1])
    assert usual[0] not in allowed(guide)


def test_a_line_break_after_the_last_call_does_not_force_another():
    guide = guide_for(rules_for(EACH_IN_TAGS, allows_text=True))
    assert can_write(guide, EACH_IN_TAGS.write(CALLS[:1]) + "\n")


XML = ToolCallFormat(
    "<call><f=",
    ">",
    "</f><f=",
    "</f></call>",
    Members("<p=", ">\n", "<p=", "", "", "\n</p>", ">\n"),
)
PYTHON = ToolCallFormat("[", "(", "), ", ")]", Members())
QUOTED = ToolCallFormat(
    "<c>", "{", "}</c><c>", "}</c>", Members("", ":", ",", quote="<q>", is_sorted=True)
)
NOT_JSON = [XML, PYTHON, QUOTED]


class Point(BaseModel):
    x: int = Field(ge=-5, le=5)
    label: str | None = None


class Everything(BaseModel):
    text: str = Field(max_length=6)
    code: str = Field(pattern="^[0-9]{3}$")
    kind: Literal["a", "a b", "true", 7]
    point: Point
    maybe: str | None = None
    flags: list[bool] = Field(default=[], max_length=2)
    counts: dict[str, int] = {}
    anything: Any = None


HARD_SCHEMAS = {"all": Everything.model_json_schema(), "all.or": arguments()}


@pytest.mark.parametrize("format", NOT_JSON)
@pytest.mark.parametrize("seed", range(12))
def test_whatever_the_mask_allows_is_read_as_arguments_that_fit(format, seed):
    rules = rules_for(format, allows_text=False, schemas=HARD_SCHEMAS)
    guide = guide_for(rules)
    guide.consume(vocabulary().encode((format.opening + format.head("all")).encode()))
    walk(guide, random.Random(seed), 60, punctuation=0.5)
    output = completed(guide)
    text, calls = read(rules, output, 3)
    assert (text, calls) == read(rules, output, 9999), output
    assert calls[0][0] == "all"
    for name, written in calls:
        jsonschema.validate(json.loads(written), HARD_SCHEMAS[name])


TYPED = {
    "$defs": {"Count": {"type": "integer"}},
    **arguments(
        a={"type": "string"},
        b={"$ref": "#/$defs/Count"},
        c={"type": ["string", "null"]},
        d={"type": "array"},
    ),
}


@pytest.mark.parametrize(
    ("format", "written", "text"),
    [
        (XML, "<p=a>\n{}\n</p><p=b>\n3\n</p><p=c>\nNone\n</p><p=d>\n[True, 'x']\n</p>", text)
        for text in ("007", "null", "", '  "a"\\n\n', "</f></call>")
    ]
    + [
        (PYTHON, "a='{}', b=3, c=None, d=[true, \"x\"]", "f(x), y)] True"),
        (QUOTED, "a:<q>{}<q>,b:3,c:null,d:[true,<q>x<q>]", 'a:"b",\nc}</c>'),
    ],
)
def test_a_string_stays_as_it_was_written_and_other_values_keep_their_types(format, written, text):
    rules = rules_for(format, allows_text=True, schemas={"a-b.c": TYPED})
    output = format.write([("a-b.c", written.format(text))])
    assert can_write(guide_for(rules), output)
    _, [(_, found)] = read(rules, output, 2)
    assert json.loads(found) == {"a": text, "b": 3, "c": None, "d": [True, "x"]}
    assert not can_write(guide_for(rules), output.replace("3", "3.5"))


@pytest.mark.parametrize(
    ("format", "written"),
    [(XML, "<p=who>\n{}\n</p>"), (PYTHON, 'who="{}"'), (QUOTED, "who:<q>{}<q>")],
)
def test_a_quote_is_held_to_the_source_in_every_notation(format, written):
    quote = json.loads(constraint_for(Quote).spec.source)
    rules = rules_for(format, allows_text=False, schemas={"find": arguments(who=quote)})
    for name, is_writable in QUOTES:
        output = format.write([("find", written.format(name))])
        assert can_write(guide_for(rules, source=SAID), output) == is_writable


@pytest.mark.parametrize("format", NOT_JSON)
@pytest.mark.parametrize("answer", [None, Total])
def test_closing_ends_a_long_string_in_every_notation(format, answer):
    rules = rules_for(format, allows_text=answer is None)
    guide = guide_for(rules, answer, **closing(50))
    start = format.example().replace("tool_name", "price").replace("parameter", "item")
    guide.consume(vocabulary().encode(start.partition("value")[0].encode()))
    word = vocabulary().ids[b" word"]
    while not guide.stopped:
        tokens = allowed(guide)
        guide.consume([word if word in tokens else EOS if EOS in tokens else int(tokens[-1])])
    _, [(name, written)] = read(rules, text_of(guide), 5)
    assert len(guide.answer) < 50
    assert (name, json.loads(written)["item"][:10]) == ("price", " word word")


def test_an_answer_may_start_with_the_bracket_of_a_python_call():
    rules = rules_for(PYTHON, allows_text=True)
    for text in ("[1] is a note.", "[price list]"):
        assert can_write(guide_for(rules), text)
        assert read(rules, text, 1) == (text, [])


@pytest.mark.parametrize(
    ("other", "written", "value"),
    [
        ({"type": "integer"}, "3", 3),
        ({"type": "integer"}, "3.10", "3.10"),
        ({"type": "array", "items": {"type": "string"}}, "[1]", "[1]"),
        ({"type": "array", "items": {"type": "string"}}, '["1"]', ["1"]),
    ],
)
def test_a_bare_value_is_a_string_unless_it_has_the_other_type(other, written, value):
    schema = arguments(a={"anyOf": [{"type": "string"}, other]})
    rules = rules_for(XML, allows_text=False, schemas={"f": schema})
    _, [(_, found)] = read(rules, XML.write([("f", f"<p=a>\n{written}\n</p>")]), 4)
    assert json.loads(found) == {"a": value}


def test_any_key_of_a_mapping_can_be_written_with_or_without_quotes():
    schema = arguments(a={"type": "object", "additionalProperties": {"type": "integer"}})
    rules = rules_for(QUOTED, allows_text=False, schemas={"f": schema})
    output = QUOTED.write([("f", "a:{New York:1,text/html:2,<q>dc:title<q>:3}")])
    assert can_write(guide_for(rules), output)
    _, [(_, found)] = read(rules, output, 4)
    assert json.loads(found) == {"a": {"New York": 1, "text/html": 2, "dc:title": 3}}
