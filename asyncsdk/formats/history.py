"""Prepares a conversation's earlier calls and results for a chat template."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import count
from typing import Any

from asyncsdk.errors import RequestError
from asyncsdk.formats.model import ToolFormat
from asyncsdk.formats.tool_calls import ID_PATTERN
from asyncsdk.types import Message
from asyncsdk.types.messages import Content, Part, is_image, join_contents, parts_of, texts_of

_PORTABLE_ID = re.compile(ID_PATTERN)
_NO_RESULT = "This call has no result."
_PICTURE_FOLLOWS = "The result is the picture that follows."
_PICTURES_HEADING = "This is what the tool returned:"


def describe_tools(definitions: Sequence[Mapping[str, Any]], format: ToolFormat) -> str:
    """Return the instructions for a model whose template does not show tools."""
    if format.definition_tags is not None:
        functions = [definition["function"] for definition in definitions]
        listed = json.dumps(functions, ensure_ascii=False).join(format.definition_tags)
        return f"You can call these tools.{listed}"
    call = format.calls.write([("tool_name", '{"parameter": "value"}')])
    return (
        "You can call these functions:\n"
        f"<tools>{json.dumps(list(definitions), ensure_ascii=False)}</tools>\n\n"
        f"To call one or more, reply with a list in this format and nothing else:\n{call}\n"
        "A request may be about something that these functions do not cover. Then do not call any "
        "of them: answer in plain words. Do the same once you have the results."
    )


def with_calls_as_json(message: Message, escape: Callable[[Any], Any] = lambda x: x) -> Message:
    """`escape` each call, and give its arguments the layout that the model writes."""
    calls = []
    for call in message["tool_calls"]:
        function = call.get("function")
        if not isinstance(function, Mapping) or not isinstance(function.get("name"), str):
            raise RequestError("Each of `tool_calls` needs a 'function' that has a 'name'.")
        arguments = function.get("arguments") or {}
        if isinstance(arguments, str):
            with suppress(ValueError):  # Another model's broken call, or one that was cut off.
                arguments = json.loads(arguments)
        arguments = escape(arguments)
        if not isinstance(arguments, str):
            arguments = json.dumps(arguments, ensure_ascii=False, default=str)
        written = {"name": escape(function["name"]), "arguments": arguments}
        calls.append({**call, "id": escape(call.get("id")), "function": written})
    return {**message, "tool_calls": calls}


def shown_history(
    messages: list[Message], format: ToolFormat, *, has_tools: bool, has_schema: bool
) -> list[Message]:
    """Put results in the order of their calls, and write as text what the template would lose."""
    if not any(message.get("tool_calls") or message["role"] == "tool" for message in messages):
        return messages
    by_template = format.writes_calls and (format.source != "fallback" or not has_tools)
    shown: list[Message] = []
    for message, results in _exchanges(messages):
        if results and not (by_template or format.shows_results):
            results = [_results_turn(results, has_tools, has_schema)]
        results, pictures = _with_pictures_apart(results)
        if by_template:
            shown += _as_the_template_wants(message, results, format)
        else:
            shown += [_with_calls_as_text(message, format), *results] if message else results
        if pictures:
            shown.append({"role": "user", "content": [*parts_of(_PICTURES_HEADING), *pictures]})
    return shown


def _with_pictures_apart(results: list[Message]) -> tuple[list[Message], list[Part]]:
    """Take the pictures out of tools' messages. Most templates show only a user's."""
    plain, pictures = [], []
    for result in results:
        own = list(filter(is_image, parts_of(result.get("content"))))
        if own and result["role"] == "tool":
            text = "\n".join(texts_of(result["content"])) or _PICTURE_FOLLOWS
            result = {**result, "content": text}
            pictures += own
        plain.append(result)
    return plain, pictures


def _exchanges(messages: list[Message]) -> Iterator[tuple[Message, list[Message]]]:
    """Yield each message with its calls' results in order. Most templates match them by position.

    A result of a call that the conversation no longer holds comes with an empty message.
    """
    turns: list[tuple[Message, dict[int, Message]]] = []
    unanswered: list[tuple[object, dict[int, Message], int]] = []  # The next to be taken is last.
    for message in messages:
        if message["role"] != "tool":
            results: dict[int, Message] = {}
            turns.append((message, results))
            calls = enumerate(message.get("tool_calls") or ())
            unanswered += reversed([(call.get("id"), results, at) for at, call in calls])
        elif unanswered:
            _, results, at = unanswered.pop(_index_of_call(message, unanswered))
            results[at] = message
        else:
            turns.append(({}, {0: message}))
    ids = [str(call.get("id")) for message in messages for call in message.get("tool_calls") or ()]
    are_usable = len(set(ids)) == len(ids) and all(map(_PORTABLE_ID.fullmatch, ids))
    new_ids = iter(ids) if are_usable else (f"call{number:05}" for number in count())
    for number, (message, results) in enumerate(turns, 1):
        # A run that was stopped leaves calls with no results, and the conversation may go on.
        yield _matched(message, results, new_ids, is_over=bool(results) or number < len(turns))


def _index_of_call(result: Message, unanswered: Sequence[Sequence[object]]) -> int:
    id_ = result.get("tool_call_id")
    for at in reversed(range(len(unanswered))):
        if id_ in (None, unanswered[at][0]):
            return at
    raise RequestError(
        f"A tool message has the `tool_call_id` {id_!r:.60}, but no unanswered call has that id."
    )


def _matched(
    message: Message, results: Mapping[int, Message], ids: Iterator[str], *, is_over: bool
) -> tuple[Message, list[Message]]:
    if not message.get("tool_calls"):
        return message, list(results.values())
    calls = [{**call, "id": next(ids)} for call in message["tool_calls"]]
    return {**message, "tool_calls": calls}, [
        {
            **results.get(at, {"role": "tool", "content": _NO_RESULT}),
            "tool_call_id": call["id"],
            "name": call["function"]["name"],
        }
        for at, call in enumerate(calls if is_over else ())
    ]


def _as_the_template_wants(
    message: Message, results: list[Message], format: ToolFormat
) -> list[Message]:
    if not (calls := message.get("tool_calls")):
        return [message, *results] if message else results
    turn = {**message, "content": (format.takes_text and message.get("content")) or ""}
    if (thought := turn.pop("reasoning", None)) and format.thought_field:
        turn[format.thought_field] = thought
    if format.calls.separator is not None:
        return [turn, *results]
    # The template would refuse a second call, or drop it.
    turns = [turn, *[{"role": "assistant", "content": ""}] * (len(calls) - 1)]
    return [
        message
        for at, call in enumerate(calls)
        for message in ({**turns[at], "tool_calls": [call]}, *results[at : at + 1])
    ]


def _with_calls_as_text(message: Message, format: ToolFormat) -> Message:
    if not (calls := [call["function"] for call in message.get("tool_calls") or ()]):
        return message
    text = format.calls.write((call["name"], call["arguments"]) for call in calls)
    said = message.get("content")
    return {"role": message["role"], "content": join_contents(said, text) if said else text}


def _results_turn(results: Iterable[Message], has_tools: bool, has_schema: bool) -> Message:
    contents: list[Content] = []
    for result in results:
        label = f"{result.get('name') or 'The call'} returned:"
        content = result.get("content") or ""
        contents += [f"{label} {content}"] if isinstance(content, str) else [label, content]
    if has_tools:  # A model that was trained on single calls would make the last one again.
        wanted = "the answer in the format that was asked for" if has_schema else "the final answer"
        contents.append(
            f"Do not repeat a call. Now give me {wanted}, unless it takes a different function."
        )
    return {"role": "user", "content": join_contents(*contents)}
