"""A tokenizer's added tokens, and the text of single tokens."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any


class Tokens:
    """Wraps one of vLLM's tokenizers: Hugging Face's, or Mistral's own."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        added = getattr(tokenizer, "added_tokens_decoder", {})
        names = {id_: token.content for id_, token in added.items()}
        self.names: dict[int, str] = names or dict(
            zip(tokenizer.all_special_ids, tokenizer.all_special_tokens, strict=False)
        )
        self.ids = {name: id_ for id_, name in self.names.items()}
        self.special = {*tokenizer.all_special_ids, *(id_ for id_ in added if added[id_].special)}
        self.eos = self.names.get(tokenizer.eos_token_id, "")
        # SentencePiece drops the space that starts a text, so each text is decoded after this.
        self._anchor: list[int] = self.encode("a")
        self._anchor_length = len(tokenizer.decode(self._anchor, skip_special_tokens=True))
        self._texts = dict(self.names)

    def encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False))

    def text(self, ids: Sequence[int]) -> str:
        """Return what the tokens add to a text. Added tokens give their names."""
        if len(ids) == 1:
            if ids[0] not in self._texts:
                self._texts[ids[0]] = self._ordinary_text(ids)
            return self._texts[ids[0]]
        return "".join(
            "".join(map(self.names.__getitem__, run)) if is_added else self._ordinary_text([*run])
            for is_added, run in groupby(ids, self.names.__contains__)
        )

    def _ordinary_text(self, ids: Sequence[int]) -> str:
        text: str = self._tokenizer.decode([*self._anchor, *ids], skip_special_tokens=True)
        return text[self._anchor_length :]
