"""Keeps a message's text from becoming a control token, such as the one that ends a turn.

A chat template joins its own markers and the messages into one text, in which a tokenizer cannot
tell the two apart. So the markers in a message are broken up before the template sees them, and
put together again for a tokenizer that takes only the template's as tokens.
"""

import re
import secrets
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from tokenizers import AddedToken, Tokenizer

from asyncsdk.errors import RequestError
from asyncsdk.types import Message
from asyncsdk.types.messages import text_field

# No message can guess it, and digits pass unchanged through a template's filters.
_BREAK = str(10**23 + secrets.randbelow(10**23))


class ControlTokens:
    def __init__(self, tokenizer: Any, ids: Mapping[str, int]) -> None:
        self._tokenizer = tokenizer
        self._added_tokens: dict[int, AddedToken] = getattr(tokenizer, "added_tokens_decoder", {})
        # A tokenizer that is not Hugging Face's has none, and takes all content as plain text.
        self.ids = dict(ids) if self._added_tokens else {}
        self._id_set = frozenset(self.ids.values())
        self._beginnings = tuple({text[:end] for text in self.ids for end in range(1, len(text))})
        names = "|".join(map(re.escape, sorted(self.ids, key=len, reverse=True))) or "(?!)"
        self._pattern = re.compile(names)

    def escape(self, message: Message) -> Message:
        """Break up each marker in a message's content, and in its other fields, such as `name`."""
        escaped = {name: self.escape_text(value) for name, value in message.items()}
        if isinstance(content := message.get("content"), list):
            escaped["content"] = [self._escape_part(part) for part in content]
        return escaped

    def escape_data(self, data: Any) -> Any:
        """Break up the markers in each string and key of some JSON data."""
        if isinstance(data, Mapping):
            return {self.escape_text(key): self.escape_data(value) for key, value in data.items()}
        if isinstance(data, list | tuple):
            return list(map(self.escape_data, data))
        return self.escape_text(data)

    def are_forged(self, escaped_text: str, token_ids: list[int]) -> bool:
        """Whether a prompt's usual tokens hold more markers than the template wrote.

        Counting tokens also finds a marker that only the tokenizer's normalizer spells.
        """
        count = sum(map(self._id_set.__contains__, token_ids))
        return count > len(self._pattern.findall(escaped_text))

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
        changes = 1
        while changes:  # One marker may lie inside another.
            text, changes = self._pattern.subn(lambda x: f"{x[0][0]}{_BREAK}{x[0][1:]}", text)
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
                "A message spells a control token, which only a fast tokenizer can read as plain "
                'text. Remove it, or pass special_tokens="keep".'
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


def _alias(token_id: int) -> str:
    return f"<{_BREAK}:{token_id}>"
