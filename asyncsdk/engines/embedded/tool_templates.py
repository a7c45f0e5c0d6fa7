"""Finds what a chat template knows about tools, and writes into plain turns what it does not."""

import json
import re
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any, NamedTuple

from asyncsdk.errors import RequestError
from asyncsdk.protocol.server import ShownTools
from asyncsdk.protocol.tool_calls import CallFormat
from asyncsdk.types import Message
from asyncsdk.types.messages import Content, join_contents

Definitions = Sequence[Mapping[str, Any]]
RenderTurns = Callable[[list[Message], Definitions], Awaitable[str | None]]
"""Renders a conversation with tools, and opens no new turn. `None` if the template refuses it."""

PLAIN_FORMAT = CallFormat(
    '<tool_call>[{"name": "', '", "arguments": ', '}, {"name": "', "}]</tool_call>"
)
TAGGED_FORMAT = CallFormat(
    '<tool_call>\n{"name": "',
    '", "arguments": ',
    '}\n</tool_call>\n<tool_call>\n{"name": "',
    "}\n</tool_call>",
)
"""The usual format of a template that describes `<tool_call>`, but writes no calls itself."""

_NAMES = ("first_tool", "second_tool")
_ARGUMENTS = '{"word": "any"}'
_PARAMETERS = {"type": "object", "properties": {"word": {"type": "string", "description": "Any"}}}
_DEFINITIONS = [
    {
        "type": "function",
        "function": {"name": name, "description": "Run", "parameters": _PARAMETERS},
    }
    for name in _NAMES
]
_USER = {"role": "user", "content": "Hi"}
_ANSWER = "The answer"
_CALL_ID = "call0000"


class ToolSupport(NamedTuple):
    own_format: CallFormat | None = None
    """Set if the template shows tools, and the mask can follow the calls that it asks for."""
    writes_calls: bool = False
    """Whether it shows the calls of earlier turns."""

    @property
    def format(self) -> CallFormat:
        return self.own_format or PLAIN_FORMAT

    def with_history_shown(
        self, messages: list[Message], tools: ShownTools | None
    ) -> list[Message]:
        """Write earlier calls into the text, unless the template shows them as they must look."""
        if self.writes_calls and (self.own_format or tools is None):
            return messages
        names = {call.get("id"): call["function"]["name"] for call in _calls_in(messages)}
        shown: list[Message] = []
        for are_results, group in groupby(messages, lambda message: message["role"] == "tool"):
            if are_results and not self.own_format:
                shown.append(_results_turn(group, names, tools))
            else:
                shown += map(self._with_calls_as_text, group)
        return shown

    def _with_calls_as_text(self, message: Message) -> Message:
        if not (calls := [call["function"] for call in _calls_in([message])]):
            return message
        text = self.format.write((call["name"], call["arguments"]) for call in calls)
        said = message.get("content")
        return {"role": message["role"], "content": join_contents(said, text) if said else text}


def describe_tools(definitions: Definitions) -> str:
    """Return the instructions for a model whose template does not show tools."""
    call = PLAIN_FORMAT.write([("tool_name", '{"parameter": "value"}')])
    return (
        "You can call these functions:\n"
        f"<tools>{json.dumps(list(definitions), ensure_ascii=False)}</tools>\n\n"
        f"To call one or more, reply with a list in this format and nothing else:\n{call}\n"
        "If no function fits the request, or you already have the results, answer without a call."
    )


def with_calls_as_json(message: Message, escape: Callable[[str], str]) -> Message:
    """Give each call's arguments the layout that the model writes, and then `escape` them."""
    calls = []
    for call in message["tool_calls"]:
        function = call.get("function")
        if not isinstance(function, Mapping) or not isinstance(function.get("name"), str):
            raise RequestError("Each of `tool_calls` needs a 'function' that has a 'name'.")
        arguments = function.get("arguments") or {}
        if isinstance(arguments, str):
            with suppress(ValueError):  # Another model's broken call, or one that was cut off.
                arguments = json.loads(arguments)
        if not isinstance(arguments, str):
            arguments = json.dumps(arguments, ensure_ascii=False, default=str)
        written = {"name": escape(function["name"]), "arguments": escape(arguments)}
        calls.append({**call, "function": written})
    return {**message, "tool_calls": calls}


async def find_tool_support(render: RenderTurns, special_tokens: Collection[str]) -> ToolSupport:
    """Render a turn with calls, and read their format from the text."""
    answered = await render([_USER, {"role": "assistant", "content": _ANSWER}], _DEFINITIONS) or ""
    before, _, after = answered.partition(_ANSWER)
    shows_tools = _NAMES[0] in before
    called = await render([_USER, _calling(_NAMES)], _DEFINITIONS)
    called = called or await render([_USER, _calling(_NAMES[:1])], _DEFINITIONS) or ""
    if called.count(_NAMES[0]) <= answered.count(_NAMES[0]):
        return ToolSupport(TAGGED_FORMAT if shows_tools and "<tool_call>" in before else None)
    turn = called.removeprefix(before).removesuffix(after).strip()
    # The mask holds text only, and a call has its id only after it is written.
    is_plain_text = not any(token in turn for token in (*special_tokens, _CALL_ID))
    is_usable = shows_tools and is_plain_text and called.startswith(before)
    return ToolSupport(_format_of(turn) if is_usable else None, writes_calls=True)


def _format_of(turn: str) -> CallFormat | None:
    arguments = re.escape(_ARGUMENTS)
    second_call = rf"(?:(.+){_NAMES[1]}\2{arguments})?"
    found = re.fullmatch(rf"(.+?){_NAMES[0]}(.+?){arguments}{second_call}(.*)", turn, re.DOTALL)
    return CallFormat(found[1], found[2], found[3], found[4]) if found else None


def _calling(names: Sequence[str]) -> Message:
    functions = [{"name": name, "arguments": _ARGUMENTS} for name in names]
    calls = [
        {"id": f"{_CALL_ID}{index}", "type": "function", "function": function}
        for index, function in enumerate(functions)
    ]
    return {"role": "assistant", "content": "", "tool_calls": calls}


def _calls_in(messages: Iterable[Message]) -> list[Mapping[str, Any]]:
    return [call for message in messages for call in message.get("tool_calls") or ()]


def _results_turn(
    results: Iterable[Message], names: Mapping[Any, str], tools: ShownTools | None
) -> Message:
    contents: list[Content] = []
    for result in results:
        label = f"{names.get(result.get('tool_call_id'), 'The call')} returned:"
        content = result.get("content") or ""
        contents += [f"{label} {content}"] if isinstance(content, str) else [label, content]
    if tools is not None:  # A model that was trained on single calls would make the last one again.
        wanted = (
            "the answer in the format that was asked for"
            if tools.has_schema
            else "the final answer"
        )
        contents.append(
            f"Do not repeat a call. Now give me {wanted}, unless it takes a different function."
        )
    return {"role": "user", "content": join_contents(*contents)}
