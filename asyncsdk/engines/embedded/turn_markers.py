"""Finds the tokens that open and close a chat's turns, and keeps a message from spelling them.

A chat template joins its own markers and the messages into one text, in which a tokenizer cannot
tell the two apart. So the markers in a message are broken up before the template sees them, and
put together again for a tokenizer that takes only the template's as tokens.
"""

import re
import secrets
from collections.abc import Awaitable, Callable, Collection
from functools import cached_property
from typing import Any

from tokenizers import AddedToken, Tokenizer

from asyncsdk.decoding.thinking import HAS_PUNCTUATION
from asyncsdk.errors import RequestError
from asyncsdk.types import Message
from asyncsdk.types.messages import text_field

# No message can guess it, and digits pass unchanged through a template's filters.
_BREAK = str(10**23 + secrets.randbelow(10**23))

_SYSTEM = {"role": "system", "content": "Be brief"}
_USER = {"role": "user", "content": "Hi"}
_ASSISTANT = {"role": "assistant", "content": "Hello"}
_TOOL = {"role": "tool", "content": "Done", "tool_call_id": "call00001"}
_CONVERSATIONS = (
    [_USER],
    [_USER, _ASSISTANT, _USER],
    [_USER, _ASSISTANT, _TOOL, _ASSISTANT, _USER],
)

RenderText = Callable[[list[Message], bool], Awaitable[str | None]]
"""Renders a conversation with thinking on or off. Returns `None` if the template refuses it."""


class TurnMarkers:
    """The added tokens of `tokenizer` that one chat template writes around its turns."""

    def __init__(self, tokenizer: Any, token_ids: Collection[int]) -> None:
        self._tokenizer = tokenizer
        # A tokenizer that is not Hugging Face's has none, and takes all content as plain text.
        self._added_tokens: dict[int, AddedToken] = getattr(tokenizer, "added_tokens_decoder", {})
        self.ids: dict[str, int] = {
            token.content: token_id
            for token_id, token in self._added_tokens.items()
            if token_id in token_ids
            and token_id != tokenizer.unk_token_id
            and HAS_PUNCTUATION.search(token.content)
            and len(token.content) > 1
        }
        self._beginnings = tuple({text[:end] for text in self.ids for end in range(1, len(text))})
        self._pattern = re.compile(
            "|".join(map(re.escape, sorted(self.ids, key=len, reverse=True)))
        )

    def escape(self, message: Message) -> Message:
        """Break up each marker in a message's content, and in its other fields, such as `name`."""
        escaped = {name: self.escape_text(value) for name, value in message.items()}
        if isinstance(content := message.get("content"), list):
            escaped["content"] = [self._escape_part(part) for part in content]
        return escaped

    def are_forged(self, escaped_text: str, token_ids: list[int]) -> bool:
        """Whether a prompt's usual tokens hold more markers than the template wrote.

        Counting tokens also finds a marker that only the tokenizer's normalizer spells.
        """
        return sum(map(token_ids.count, self.ids.values())) > len(
            self._pattern.findall(escaped_text)
        )

    def encode(self, escaped_text: str) -> list[int]:
        """Tokenize a prompt so that only the template's own markers are tokens. This blocks."""
        tokenizer, real_ids = self._aliasing_tokenizer
        pieces = [
            self._pattern.sub(lambda marker: _alias(self.ids[marker[0]]), piece)
            for piece in escaped_text.split(_BREAK)
        ]
        # Unlike `encode`, this releases the GIL.
        (encoding,) = tokenizer.encode_batch(["".join(pieces)], add_special_tokens=False)
        return [real for token_id in encoding.ids for real in real_ids.get(token_id, [token_id])]

    def _escape_part(self, part: Any) -> Any:
        if not isinstance(part, dict):
            return self.escape_text(part)
        field = text_field(part)
        return part | {field: self.escape_text(part.get(field))} if field else part

    def escape_text(self, text: Any) -> Any:
        if not isinstance(text, str):
            return text
        for marker in self.ids:
            text = text.replace(marker, f"{marker[0]}{_BREAK}{marker[1:]}")
        # The next part may complete a marker, even after the template has trimmed this one.
        trimmed = text.rstrip()
        if trimmed.endswith(self._beginnings):
            return f"{trimmed}{_BREAK}{text[len(trimmed) :]}"
        return text

    @cached_property
    def _aliasing_tokenizer(self) -> tuple[Tokenizer, dict[int, list[int]]]:
        """A tokenizer that knows each marker only by its alias, and what its own ids stand for."""
        original = getattr(self._tokenizer, "backend_tokenizer", None)
        if not isinstance(original, Tokenizer):
            raise RequestError(
                f"A message spells one of {list(self.ids)}, which only a fast tokenizer can read "
                'as plain text. Remove it, or pass special_tokens="keep".'
            )
        tokenizer = Tokenizer(original.model)  # The vocabulary is shared, not copied.
        tokenizer.normalizer = original.normalizer
        tokenizer.pre_tokenizer = original.pre_tokenizer
        added = dict(self._added_tokens)
        real_ids: dict[int, list[int]] = {}
        for text, token_id in self.ids.items():
            spacing = {"lstrip": added[token_id].lstrip, "rstrip": added[token_id].rstrip}
            added[token_id] = AddedToken(_alias(token_id), normalized=False, **spacing)
            if original.model.token_to_id(text) is not None:  # SentencePiece would still choose it.
                halves = (original.model.tokenize(half) for half in (text[:1], text[1:]))
                real_ids[token_id] = [token.id for half in halves for token in half]
        tokenizer.add_tokens(list(added.values()))
        own_ids = {
            token.content: id_ for id_, token in tokenizer.get_added_tokens_decoder().items()
        }
        real_ids |= {own_ids[token.content]: [id_] for id_, token in added.items()}
        return tokenizer, real_ids


def unescape(text: str) -> str:
    return text.replace(_BREAK, "")


async def find_turn_markers(tokenizer: Any, render: RenderText) -> TurnMarkers:
    """Render short conversations, and collect the tokens that the template adds to them."""
    # A system message replaces the template's default one, whose prose may spell other tokens.
    for opening in ([_SYSTEM], []):
        found = [await _written(tokenizer, render, [*opening, *turns]) for turns in _CONVERSATIONS]
        if accepted := [token_ids for token_ids in found if token_ids is not None]:
            return TurnMarkers(tokenizer, set().union(*accepted))
    return TurnMarkers(tokenizer, set(tokenizer.all_special_ids))  # Any of them may be a marker.


async def _written(tokenizer: Any, render: RenderText, messages: list[Message]) -> set[int] | None:
    """Return the tokens that are there with thinking on and off, which leaves out `<think>`."""
    written = []
    for thinking in (True, False):
        if (text := await render(messages, thinking)) is not None:
            token_ids = tokenizer.encode(text, add_special_tokens=False)
            begins_text = token_ids[:1] == [tokenizer.bos_token_id]
            written.append(set(token_ids[1:] if begins_text else token_ids))
    return set.intersection(*written) if written else None


def _alias(token_id: int) -> str:
    return f"<{_BREAK}:{token_id}>"
