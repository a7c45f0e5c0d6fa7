"""Finds how a model writes tool calls, by comparing turns that differ in one thing each."""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from asyncsdk.formats.model import ToolFormat
from asyncsdk.formats.samples import (
    ANSWER,
    CALL_IDS,
    KEYS,
    NAMES,
    NUMBER,
    QUESTION,
    RESULT,
    TEXT,
    THOUGHT,
    TOOLS,
    USER,
    Samples,
    answering,
    calling,
    common_start,
    results_of,
)
from asyncsdk.formats.tokens import Tokens
from asyncsdk.formats.tool_call_reader import ToolCallReader
from asyncsdk.formats.tool_calls import CALL_ID, NAME, TAG, Members, ToolCallFormat, ToolCallRules
from asyncsdk.types.tools import joined_tool_calls

Write = Callable[..., str]
"""Takes the arguments of each call, and returns the calls as the template writes them."""


def _listed(opening: str, closing: str = "", *others: str) -> ToolCallFormat:
    """Make the format of one JSON list of tool calls, which may also open with any of `others`."""
    infix = '", "arguments": '
    variants = tuple((f'{other}[{{"name": "', infix) for other in others)
    return ToolCallFormat(
        f'{opening}[{{"name": "', infix, '}, {"name": "', f"}}]{closing}", None, variants
    )


PLAIN = _listed("<tool_call>", "</tool_call>")
EACH_IN_TAGS = ToolCallFormat(
    '<tool_call>\n{"name": "',
    '", "arguments": ',
    '}\n</tool_call>\n<tool_call>\n{"name": "',
    "}\n</tool_call>",
)
# For a template that writes no calls: the format that goes with a tag in its instructions.
_KNOWN_BY_INSTRUCTION = {
    "<tool_call>": EACH_IN_TAGS,
    "<|tool_call|>": _listed("<|tool_call|>", "", "<tool_call>"),
}
# Phi's templates leave all of it to the caller, so only its tokens show its format.
_PHI_DEFINITIONS = ("<|tool|>", "<|/tool|>")
_PHI = _listed("<|tool_call|>", "<|/tool_call|>", "functools")
_CHANNEL_ENDINGS = (" <|constrain|>json<|message|>", "<|constrain|>json<|message|>", "<|message|>")


def find_tools(samples: Samples, tokens: Tokens, write: Write) -> ToolFormat:
    """Take the template's own format, or one that is known by its tags, or else the plain one."""
    instructions = samples.sent(USER, tools=TOOLS)
    shows_tools = NAMES[0] in instructions
    called = calling({KEYS[0]: TEXT})

    def history(**fields: Any) -> str:
        text = samples.sent(USER, {**called, **fields}, *results_of(called), tools=TOOLS)
        return text.rpartition(QUESTION)[2]

    writes_calls = TEXT in history()
    own = _own_format(write)
    # A template that does not show tools may be a relative's, whose tokens this model lacks.
    tag = own and TAG.match(own.opening)
    if own and not shows_tools and not (tag and tag[0] in tokens.ids):
        own = None
    if own and own.members and not writes_calls:
        own = None
    known = [format for tag, format in _KNOWN_BY_INSTRUCTION.items() if tag in instructions]
    if own is not None:
        format = _with_variants(own, tokens)
    elif known and shows_tools and not writes_calls:
        format = known[0]
    elif not shows_tools and {*_PHI_DEFINITIONS, "<|tool_call|>"} <= tokens.ids.keys():
        format = _PHI
    else:
        return ToolFormat(PLAIN, "fallback", writes_calls=writes_calls)
    before_results = called if writes_calls else answering()
    with_results = samples.sent(USER, before_results, *results_of(called), tools=TOOLS)
    return ToolFormat(
        format,
        "template" if own else "known",
        shows_tools=shows_tools,
        writes_calls=writes_calls,
        shows_results=RESULT in with_results,
        takes_text=not writes_calls or RESULT in history(content=ANSWER).rpartition(ANSWER)[2],
        thought_field="reasoning" if THOUGHT in history(reasoning=THOUGHT) else None,
        definition_tags=_PHI_DEFINITIONS if format is _PHI else None,
    )


def _own_format(write: Write) -> ToolCallFormat | None:
    def without_ids(*arguments: Mapping[str, Any]) -> str:
        return re.sub("|".join(CALL_IDS), CALL_ID, write(*arguments))

    with suppress(ValueError):  # Something that a sample must hold is missing from it.
        format = _format_of(without_ids)
        return format if _reads_back(format, write) else None
    return None


def _format_of(write: Write) -> ToolCallFormat:
    arguments = {KEYS[0]: TEXT}
    two = write(arguments, arguments)
    is_several = NAMES[1] in two
    if is_several:  # The last of two is read, since some templates forget to close a single one.
        opening, both = _cut(two, NAMES[0])
        first, last = _cut(both, NAMES[1])
    else:
        opening, first = _cut(write(arguments), NAMES[0])
        last = first
    first, last = (re.sub("|".join(NAMES), NAME, text) for text in (first, last))
    members = None
    if as_json := re.search(rf'\{{\s*"{KEYS[0]}":\s*"{TEXT}"\s*\}}', last):
        infix, closing = last[: as_json.start()], last[as_json.end() :]
    else:
        infix, members, closing = _members_of(write, last)
    separator = first.removeprefix(last.removesuffix(closing)) if is_several else None
    return ToolCallFormat(opening, infix, separator, closing.rstrip("\n"), members)


def _members_of(write: Write, tool_call: str) -> tuple[str, Members, str]:
    """Return the infix, the members and the closing, given a call with one string argument."""

    def after_name(arguments: Mapping[str, Any]) -> str:
        return _cut(write(arguments), NAMES[0])[1].replace(NAMES[0], NAME)

    head, member = _cut(tool_call, KEYS[0])
    assign_text, after_text = _cut(member, TEXT)
    if head == "(":  # Templates quote Python's values carelessly, but models do not.
        return "(", Members(), after_text.lstrip("\"'")
    assign, after_value = _cut(_cut(after_name({KEYS[0]: NUMBER}), KEYS[0])[1], str(NUMBER))
    two = after_name(dict.fromkeys(KEYS, NUMBER))
    earlier, later = sorted(KEYS, key=two.find)
    between = _cut(_cut(_cut(two, earlier)[1], later)[0], str(NUMBER))[1]
    quote = after_text.removesuffix(after_value)
    value_end = ""
    if not quote:
        tag = re.match(rf"\s*(?:{TAG.pattern})", after_value)
        value_end = tag[0] if tag else common_start(between, after_value)
        if not (value_end and between.startswith(value_end)):
            raise ValueError("Nothing shows where a string ends.")
    ending, without = after_value.removeprefix(value_end), after_name({})
    closing = common_start(ending[::-1], without[::-1])[::-1]
    empty = without.removesuffix(closing)
    infix = common_start(head, empty)
    members = Members(
        first=head.removeprefix(infix),
        assign=assign,
        between=between.removeprefix(value_end),
        last=ending.removesuffix(closing),
        empty=empty.removeprefix(infix),
        value_end=value_end,
        assign_text=assign_text if value_end else "",
        quote=quote if quote.strip("\"'") else "",  # Ordinary quotes are part of the value.
        is_sorted=earlier != KEYS[0],
    )
    return infix, members, closing


def _reads_back(format: ToolCallFormat, write: Write) -> bool:
    """Check a format on calls that it was not made from."""
    sent: list[dict[str, Any]] = [{KEYS[0]: "a < b", KEYS[1]: "c"}]
    if format.separator is not None:
        sent.append({})
    if format.members != Members():
        sent[0][KEYS[1]] = [1, {"key": "text"}]
    reader = ToolCallReader(ToolCallRules(format, {name: {} for name in NAMES}, True, False, {}))
    text, pieces = reader.read(write(*sent), is_last=True)
    found = [(name, json.loads(arguments)) for name, arguments in joined_tool_calls(pieces)]
    return not text and found == list(zip(NAMES, sent, strict=False))


def _with_variants(format: ToolCallFormat, tokens: Tokens) -> ToolCallFormat:
    """Add the spellings that a model is known to use, though its template does not."""
    opening, infix = format[:2]
    if infix.startswith(channel := "<|channel|>commentary"):
        before = [(channel + opening, ending) for ending in _CHANNEL_ENDINGS]
        after = [(opening, channel + ending) for ending in _CHANNEL_ENDINGS]
        return format._replace(variants=(*before, *after))
    if tag := TAG.match(opening):  # Qwen3-Coder often skips the outer of its two tags.
        inner = re.fullmatch(r"\s*(<\w+=)", opening[tag.end() :])
        return format._replace(variants=((inner[1], infix),) if inner else ())
    starts = [(opening, infix)]
    if opening.startswith("{"):
        starts.append(('{"type": "function", ' + opening[1:], infix))
        starts.append((opening.replace(" ", ""), infix.replace(" ", "")))
    tags = [tag for tag in ("<|python_tag|>", "<|python_start|>") if tag in tokens.ids]
    tagged = [(tag + opening, infix) for tag in tags for opening, infix in starts]
    return format._replace(variants=(*starts[1:], *tagged))


def _cut(text: str, middle: str) -> tuple[str, str]:
    """Return the text before and after `middle`, or raise `ValueError` if it is missing."""
    offset = text.index(middle)
    return text[:offset], text[offset + len(middle) :]
