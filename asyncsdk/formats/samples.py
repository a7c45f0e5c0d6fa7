"""Short conversations, rendered to see what a chat template does with them."""

import copy
import json
import re
from collections.abc import Callable, Mapping, Sequence
from itertools import takewhile
from typing import Any

from asyncsdk.formats.tool_calls import TAG
from asyncsdk.types import Message

Render = Callable[..., str | None]
"""Takes messages and a template's arguments. It blocks, and gives `None` for a refusal."""

# No template writes any of these by itself.
QUESTION, ANSWER, THOUGHT, RESULT = "Why jackdaws?", "Jackdaws", "Sphinxes", "Quartzes"
NAMES = ("first_probe", "second_probe")
CALL_IDS = ("probe0001", "probe0002")
KEYS, TEXT, NUMBER = ("zebra", "aardvark"), "Vexed", 7391

USER = {"role": "user", "content": QUESTION}
_PROPERTIES = {key: {"type": "string", "description": "Any"} for key in KEYS}
_SCHEMA = {"type": "object", "properties": _PROPERTIES}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": "Run", "parameters": _SCHEMA}}
    for name in NAMES
]
_ATOM = re.compile(f"{TAG.pattern}|.", re.DOTALL)


def answering(**fields: Any) -> Message:
    return {"role": "assistant", "content": ANSWER, **fields}


def calling(*arguments: Mapping[str, Any] | str, **fields: Any) -> Message:
    tool_calls = [
        {"id": id_, "type": "function", "function": {"name": name, "arguments": each}}
        for id_, name, each in zip(CALL_IDS, NAMES, arguments, strict=False)
    ]
    return {"role": "assistant", "content": "", "tool_calls": tool_calls, **fields}


def _with_json_arguments(message: Message) -> Message:
    if "tool_calls" not in message:
        return message
    message = copy.deepcopy(message)
    for tool_call in message["tool_calls"]:
        function = tool_call["function"]
        function["arguments"] = json.dumps(function["arguments"])
    return message


def results_of(message: Message) -> list[Message]:
    return [
        {"role": "tool", "tool_call_id": id_, "name": name, "content": RESULT}
        for id_, name, _ in zip(CALL_IDS, NAMES, message.get("tool_calls", ()), strict=False)
    ]


def common_start(one: Sequence[str], other: Sequence[str]) -> str:
    same = takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))
    return "".join(atom for atom, _ in same)


def after_common_start(text: str, other: str) -> str:
    """Remove the start that two texts share, without cutting a tag in two."""
    return text.removeprefix(common_start(_ATOM.findall(text), _ATOM.findall(other)))


class Samples:
    """Renders samples, and keeps the text of all of them.

    Args:
        as_sent: Renders as a request would be, through vLLM.
        as_given: Applies the template directly. vLLM drops fields that it does not know, so this
            can show more of the format.
    """

    def __init__(self, as_sent: Render, as_given: Render, eos: str) -> None:
        self.seen: list[str] = []
        self._as_sent = as_sent
        self._as_given = as_given
        self._eos = eos

    def sent(self, *messages: Message, **arguments: Any) -> str:
        """Return the whole prompt for a conversation, or nothing if it is refused."""
        sendable = list(map(_with_json_arguments, messages))
        self.seen.append(self._as_sent(sendable, add_generation_prompt=True, **arguments) or "")
        return self.seen[-1]

    def header(self, **arguments: Any) -> str:
        """Return what a prompt holds after the user's text."""
        return self.sent(USER, **arguments).rpartition(QUESTION)[2]

    def turn(self, message: Message, **arguments: Any) -> str:
        """Return what follows the user's text when the model's turn is the last."""
        if "tool_calls" not in message:
            return self._turn([message], arguments)
        # Templates differ in whether they want arguments as JSON, and no content as `None`.
        for form in (message, _with_json_arguments(message)):
            forms = [form, {**form, "content": form["content"] or None}]
            if turn := self._turn(forms, {"tools": TOOLS, **arguments}, NAMES[0]):
                return turn
        return ""

    def _turn(self, forms: list[Message], arguments: Mapping[str, Any], wanted: str = "") -> str:
        """Take the shortest rendering, in which no empty content has left a trace."""
        for render in (self._as_given, self._as_sent):
            turns = [self._after_question(render, form, arguments) for form in forms]
            if turns := [turn for turn in turns if turn and wanted in turn]:
                self.seen += turns
                return min(turns, key=len)
        return ""

    def _after_question(self, render: Render, turn: Message, arguments: Mapping[str, Any]) -> str:
        text = render([USER, turn], add_generation_prompt=False, **arguments)
        if text is not None or not self._eos:
            return (text or "").partition(QUESTION)[2]
        # Mistral's renderer refuses to end on the model's turn.
        text = render([USER, turn, *(results_of(turn) or [USER])], **arguments) or ""
        return "".join(text.partition(QUESTION)[2].partition(self._eos)[:2])
