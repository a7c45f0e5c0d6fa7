"""lm-format-enforcer: next to no compile time, but masks are worked out in Python.

Its own integrations do not import beside current transformers, so this drives its core.
"""

import codecs
import json
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from lmformatenforcer import (
    CharacterLevelParser,
    CharacterLevelParserConfig,
    JsonSchemaParser,
    RegexParser,
    TokenEnforcer,
    TokenEnforcerTokenizerData,
)

from asyncsdk.decoding.backends.base import Compiler, Matcher, StackMatcher
from asyncsdk.decoding.place import Place
from asyncsdk.decoding.vocabulary import Mask, Vocabulary
from asyncsdk.schemas.programs import Program

_LONGEST_FORCED = 64
_REMEMBERED_MASKS = 1024
_REMEMBERED_PATTERNS = 256
_NO_BLANKS = dict.fromkeys(b" \t\r\n")
_NO_EXPONENT = _NO_BLANKS | dict.fromkeys(b"eE")


class _LaidOut(CharacterLevelParser):  # type: ignore[misc]
    """Wraps a parser. In JSON, it allows one space after `,` and `:`, and no other blank."""

    def __init__(self, inner: Any, place: Place, space_due: bool = False) -> None:
        self._inner = inner
        self._place = place
        self._space_due = space_due
        self._allowed: str | None = None

    def add_character(self, character: str) -> "_LaidOut":
        if self._space_due:
            return _LaidOut(self._inner, self._place)
        place = self._place.after(character.encode()) if self._place.is_json else self._place
        space_due = place.is_json and place.string is None and character in ",:"
        return _LaidOut(self._inner.add_character(character), place, space_due)

    def get_allowed_characters(self) -> str:
        if self._allowed is None:
            self._allowed = " " if self._space_due else self._inner.get_allowed_characters()
            if self._place.is_json and self._place.string is None and not self._space_due:
                # It would let an integer have an exponent.
                in_integer = self._innermost("allow_floating_point") is False
                self._allowed = self._allowed.translate(_NO_EXPONENT if in_integer else _NO_BLANKS)
        return self._allowed

    def can_end(self) -> bool:
        return not self._space_due and bool(self._inner.can_end())

    def shortcut_key(self) -> Any:
        return None if self._space_due or self._place.escaped else self._inner.shortcut_key()

    def cache_key(self) -> Any:
        return None if self._place.is_json else (self._inner.context, self._inner.cache_key())

    def open_pattern(self) -> Any:
        """The parser of the pattern that the open string has to match, if there is just one."""
        return None if self._place.string is None else self._innermost("regex_parser")

    def _innermost(self, attribute: str) -> Any:
        stack = getattr(self._inner, "object_stack", None)
        return getattr(stack[-1], attribute, None) if stack else None


class _Boolean(int):
    """It spells a listed value with `str`, which would give Python's `True`."""

    def __str__(self) -> str:
        return json.dumps(bool(self))


class _State(NamedTuple):
    parser: _LaidOut
    pending: bytes = b""
    """The first bytes of a character, which the parser gets only once it is whole."""


class EnforcerMatcher(StackMatcher[_State]):
    def __init__(self, parser: _LaidOut, compiler: "EnforcerCompiler") -> None:
        super().__init__(_State(parser))
        self._compiler = compiler
        self._vocabulary = compiler.vocabulary

    def after(self, token: int) -> _State | None:
        return _advance(self.state, self._vocabulary.pieces[token])

    def fill(self, mask: Mask) -> None:
        state = self.state
        pattern = None if state.pending else state.parser.open_pattern()
        if pattern is None:
            mask[:] = self._compiler.mask_for(state)
            return
        # The pattern's own parser is many times quicker, and its masks can be reused.
        pieces = self._vocabulary.pieces
        leaving = [it for it in self._compiler.quoted if _advance(state, pieces[it])]
        inside = self._compiler.mask_for(_State(_LaidOut(pattern, Place(is_json=False))))
        mask[:] = inside | self._vocabulary.mask_of(leaving)

    def is_complete(self) -> bool:
        parser, pending = self.state
        return not pending and parser.can_end()

    def forced(self) -> bytes:
        parser, pending = self.state
        text = ""
        while not pending and len(text) < _LONGEST_FORCED and not parser.can_end():
            allowed = parser.get_allowed_characters()
            if not allowed or allowed.strip(allowed[0]):
                break
            text, parser = text + allowed[0], parser.add_character(allowed[0])
        return text.encode()


def _advance(state: _State, piece: bytes) -> _State | None:
    parser, data = state.parser, state.pending + piece
    try:
        text, used = codecs.utf_8_decode(data, "strict", False)
    except UnicodeDecodeError:
        return None
    for character in text:
        # Its table of the tokens for a free string has characters that its alphabet lacks.
        is_free = not character.isascii() and parser.shortcut_key() is not None
        if character not in parser.get_allowed_characters():
            if not is_free:
                return None
            character = "a"
        parser = parser.add_character(character)
    pending = data[used:]
    if pending and not any(
        it.encode().startswith(pending) for it in parser.get_allowed_characters()
    ):
        return None
    return _State(parser, pending) if piece else None


class EnforcerCompiler(Compiler):
    name = "lm-format-enforcer"

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__(vocabulary)
        decoded = (
            (token, it.decode(errors="replace")) for token, it in enumerate(vocabulary.pieces)
        )
        whole = [(token, text, True) for token, text in decoded if text and "\ufffd" not in text]
        self._tokens = TokenEnforcerTokenizerData(
            whole, lambda _: "", vocabulary.eos, False, vocabulary.size
        )
        self.quoted = [token for token, text, _ in whole if '"' in text]
        self._masks: dict[Hashable, Mask] = {}
        self._config = CharacterLevelParserConfig(
            alphabet=self._tokens.tokenizer_alphabet,
            force_json_field_order=True,
            max_consecutive_whitespaces=2**31,
            max_json_array_length=2**31,
        )

    def build(self, program: Program) -> tuple[Callable[[], Matcher], int]:
        size = 1000 * len(program.text)
        if program.kind == "regex":
            start = _LaidOut(RegexParser(program.text, self._config), Place(is_json=False))
            return lambda: EnforcerMatcher(start, self), size

        # It would compile each pattern while masking, and keep it for ever.
        known = JsonSchemaParser._Context.regex_parser_cache
        if len(known) > _REMEMBERED_PATTERNS:
            known.clear()

        def prepare(schema: dict[str, Any]) -> dict[str, Any]:
            if isinstance(schema.get("pattern"), str):
                JsonSchemaParser(schema, self._config)
            if schema.get("type") == "boolean" and "enum" in schema:
                schema["enum"] = [_Boolean(it) for it in schema["enum"]]
            return schema

        schema = json.loads(program.text, object_hook=prepare)

        def new_matcher() -> Matcher:
            # The JSON parser keeps changing state of its own, so each request needs a new one.
            parser = JsonSchemaParser(schema, self._config)
            return EnforcerMatcher(_LaidOut(parser, Place(is_json=True)), self)

        new_matcher()
        return new_matcher, size

    def mask_for(self, state: _State) -> Mask:
        parser, pending = state
        key = None if pending else parser.cache_key()
        if (known := self._masks.get(key)) is not None:
            return known
        # A character that has no token of its own is spelt byte by byte.
        spelt = [it.encode() for it in parser.get_allowed_characters() if not it.isascii()]
        rests = [
            it[len(pending) :]
            for it in spelt
            if it.startswith(pending) and (pending or it not in self.vocabulary.ids)
        ]
        tokens = [token for rest in rests for _, token in self.vocabulary.starts_of(rest)]
        if not pending:
            tokens += TokenEnforcer(self._tokens, parser).get_allowed_tokens([]).allowed_tokens
        mask = self.vocabulary.mask_of(tokens)
        if key is not None:
            if len(self._masks) >= _REMEMBERED_MASKS:
                self._masks.clear()
            self._masks[key] = mask
        return mask


COMPILER = EnforcerCompiler
