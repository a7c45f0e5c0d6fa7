"""The lm-format-enforcer backend. It compiles almost instantly, but computes masks in Python.

The library's integrations fail to import with current transformers, so this uses its core classes.
"""

import codecs
import json
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

from lmformatenforcer import (
    CharacterLevelParser,
    CharacterLevelParserConfig,
    JsonSchemaParser,
    RegexParser,
    TokenEnforcer,
    TokenEnforcerTokenizerData,
)
from lmformatenforcer.jsonschemaparser import _ANY_JSON_SCHEMA_DICT, JsonSchemaObject

from asyncsdk.decoding.backends.base import Compiler, Matcher, StackMatcher
from asyncsdk.decoding.text_state import TextState
from asyncsdk.decoding.vocabulary import Mask, Vocabulary
from asyncsdk.schemas.programs import Program

_MAX_FORCED_CHARACTERS = 64
_REMEMBERED_MASKS = 1024
_REMEMBERED_PATTERNS = 256
_NO_BLANKS = dict.fromkeys(b" \t\r\n")
_NO_EXPONENT = _NO_BLANKS | dict.fromkeys(b"eE")
_NO_CLOSERS = dict.fromkeys(b",]}")
_ANY_OTHER = "\U0010fffe"
"""The library knows only the characters in its alphabet. This one stands for all the others."""


class _FixedLayout(CharacterLevelParser):  # type: ignore[misc]
    """Wraps a parser to fix the layout of JSON: one space after `,` and `:`, and none elsewhere."""

    def __init__(self, inner: Any, text_state: TextState, separator: str = "") -> None:
        self._inner = inner
        self._text_state = text_state
        self._separator = separator
        """The separator that the text ends in, or as much of it as has been written."""
        self._space_due = len(separator) == 1
        self._allowed = " " if self._space_due else None

    def add_character(self, character: str) -> "_FixedLayout":
        if self._space_due:
            return _FixedLayout(self._inner, self._text_state, self._separator + " ")
        text_state, separator = self._text_state, ""
        if text_state.is_json:
            text_state = text_state.after(character.encode())
            if text_state.open_string is None and character in ",:":
                separator = character
        inner = self._inner.add_character(character)
        if text_state.open_string == b"":
            for parser in _active(inner):
                if getattr(parser, "seen_opening_quote", False) and not parser.parsed_string:
                    parser.parsed_string = _OpenedString()
        return _FixedLayout(inner, text_state, separator)

    def get_allowed_characters(self) -> str:
        if self._allowed is None:
            allowed: str = self._inner.get_allowed_characters()
            if self._text_state.is_json and self._text_state.open_string is None:
                # The library would allow an exponent in an integer, and a trailing comma.
                in_integer = self._innermost("allow_floating_point") is False
                allowed = allowed.translate(_NO_EXPONENT if in_integer else _NO_BLANKS)
                if self._separator:
                    allowed = allowed.translate(_NO_CLOSERS)
            self._allowed = allowed
        return self._allowed

    def symbol_for(self, character: str) -> str | None:
        """Return what to pass to `add_character` for a character, or `None` if it is refused."""
        allowed = self.get_allowed_characters()
        if character in allowed:
            return character
        if (
            character.isascii()
            or _ANY_OTHER not in allowed
            or _has_rule_for(self._inner, character)
        ):
            return None
        return _ANY_OTHER

    def can_end(self) -> bool:
        return not self._space_due and bool(self._inner.can_end())

    def shortcut_key(self) -> Any:
        if self._space_due or self._text_state.escaped:
            return None
        return self._inner.shortcut_key()

    def cache_key(self) -> Any:
        if self._text_state.is_json:
            return None
        return self._inner.context, self._inner.cache_key()

    def open_pattern(self) -> Any:
        """Return the parser of the open string's pattern, if it must match exactly one."""
        return None if self._text_state.open_string is None else self._innermost("regex_parser")

    def _innermost(self, attribute: str) -> Any:
        stack = getattr(self._inner, "object_stack", None)
        return getattr(stack[-1], attribute, None) if stack else None


def _active(parser: Any) -> Iterator[Any]:
    """Yield the innermost parser of each alternative that is still open."""
    children = getattr(parser, "parsers", None) or getattr(parser, "object_stack", [])[-1:]
    if not children:
        yield parser
    for child in children:
        yield from _active(child)


def _has_rule_for(parser: Any, character: str) -> bool:
    """Say whether a pattern that the parser is in has a rule of its own for the character."""
    patterns = (getattr(each, "regex_parser", each) for each in _active(parser))
    return any(
        character in pattern.context.pattern.alphabet
        for pattern in patterns
        if isinstance(pattern, RegexParser)
    )


class _OpenedString(str):
    """An empty string that is true. The library skips spaces while a string's text is false."""

    def __bool__(self) -> bool:
        return True


class _JsonBoolean(int):
    """Prints as JSON. The library spells enum members with `str`, which would give `True`."""

    def __str__(self) -> str:
        return json.dumps(bool(self))


class _State(NamedTuple):
    parser: _FixedLayout
    pending: bytes = b""
    """The bytes of an unfinished character. The parser takes only whole characters."""


class EnforcerMatcher(StackMatcher[_State]):
    def __init__(self, parser: _FixedLayout, compiler: "EnforcerCompiler") -> None:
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
        # The pattern's parser is many times faster than the JSON parser, and its masks are cached.
        pieces = self._vocabulary.pieces
        closing = [
            token for token in self._compiler.tokens_with_quote if _advance(state, pieces[token])
        ]
        inside = self._compiler.mask_for(_State(_FixedLayout(pattern, TextState(is_json=False))))
        mask[:] = inside | self._vocabulary.mask_of(closing)

    def is_complete(self) -> bool:
        parser, pending = self.state
        return not pending and parser.can_end()

    def forced(self) -> bytes:
        parser, pending = self.state
        text = ""
        while not pending and len(text) < _MAX_FORCED_CHARACTERS and not parser.can_end():
            allowed = parser.get_allowed_characters()
            if not allowed or allowed.strip(allowed[0]):  # It may list one character many times.
                break
            text, parser = text + allowed[0], parser.add_character(allowed[0])
        return text.encode()


def _advance(state: _State, piece: bytes) -> _State | None:
    """Return the state after a token's bytes, or `None` if they are not allowed."""
    parser, data = state.parser, state.pending + piece
    try:
        text, used = codecs.utf_8_decode(data, "strict", False)
    except UnicodeDecodeError:
        return None
    for character in text:
        if (symbol := parser.symbol_for(character)) is None:
            return None
        parser = parser.add_character(symbol)
    pending = data[used:]
    if pending and not _can_finish(parser, pending):
        return None
    return _State(parser, pending) if piece else None


def _can_finish(parser: _FixedLayout, pending: bytes) -> bool:
    """Say whether an allowed character starts with these bytes."""
    allowed = parser.get_allowed_characters()
    if _ANY_OTHER in allowed:
        return any(map(parser.symbol_for, _characters_starting(pending)))
    return pending in allowed.encode(errors="ignore")  # Only a character's start can match.


def _characters_starting(start: bytes) -> Iterator[str]:
    for byte in range(0x80, 0xC0):
        try:
            character, _ = codecs.utf_8_decode(longer := start + bytes([byte]), "strict", False)
        except UnicodeDecodeError:
            continue
        yield from character or _characters_starting(longer)


class EnforcerCompiler(Compiler):
    name = "lm-format-enforcer"

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__(vocabulary)
        texts = list(enumerate(piece.decode(errors="replace") for piece in vocabulary.pieces))
        whole = [(token, text, True) for token, text in texts if text and "\ufffd" not in text]
        self._tokens = TokenEnforcerTokenizerData(
            whole, lambda _: "", vocabulary.eos, False, vocabulary.size
        )
        self.tokens_with_quote = [token for token, text, _ in whole if '"' in text]
        self._fragments = [token for token, text in texts if "\ufffd" in text]
        """The tokens that start or end inside a character, which the library cannot take."""
        # These two are emptied when full. An LRU cache would need a lock, as threads share them.
        self._masks: dict[Hashable, Mask] = {}
        self._patterns: dict[str, RegexParser] = {}
        self._config = CharacterLevelParserConfig(
            alphabet=_ANY_OTHER + self._tokens.tokenizer_alphabet,
            force_json_field_order=True,
            max_consecutive_whitespaces=2**31,
            max_json_array_length=2**31,
        )

    def build(self, program: Program) -> tuple[Callable[[], Matcher], int]:
        size = 1000 * len(program.text)
        if program.kind == "regex":
            start = _FixedLayout(RegexParser(program.text, self._config), TextState(is_json=False))
            return lambda: EnforcerMatcher(start, self), size

        if len(self._patterns) > _REMEMBERED_PATTERNS:
            self._patterns.clear()

        def prepare(schema: dict[str, Any]) -> dict[str, Any]:
            if isinstance(schema.get("pattern"), str):
                self._json_parser(schema)  # Compile the pattern now, and not during a model step.
            if schema.get("type") == "boolean" and "enum" in schema:
                schema["enum"] = [_JsonBoolean(member) for member in schema["enum"]]
            return schema

        schema = json.loads(program.text, object_hook=prepare)

        def new_matcher() -> Matcher:
            # The JSON parser has mutable state, so each request needs its own.
            parser = self._json_parser(schema)
            return EnforcerMatcher(_FixedLayout(parser, TextState(is_json=True)), self)

        new_matcher()  # Raises now if the library refuses the schema.
        return new_matcher, size

    def _json_parser(self, schema: dict[str, Any]) -> JsonSchemaParser:
        """Build a parser that uses this compiler's cache of patterns.

        The library's cache is unbounded and process-wide, though a compiled pattern is valid for
        only one vocabulary.
        """
        context = JsonSchemaParser._Context()
        context.model_class = JsonSchemaObject(**(schema or _ANY_JSON_SCHEMA_DICT))
        context.alphabet_without_quotes = self._config.alphabet.replace('"', "")
        context.regex_parser_cache = self._patterns
        context.active_parser = JsonSchemaParser(context, self._config)
        return context.active_parser

    def mask_for(self, state: _State) -> Mask:
        """Compute the tokens allowed in a state. The masks of regex states are cached."""
        parser, pending = state
        key = None if pending else parser.cache_key()
        if (known := self._masks.get(key)) is not None:
            return known
        tokens = []
        if not parser.get_allowed_characters().isascii():
            pieces = self.vocabulary.pieces
            tokens += [token for token in self._fragments if _advance(state, pieces[token])]
        if not pending:
            tokens += TokenEnforcer(self._tokens, parser).get_allowed_tokens([]).allowed_tokens
        mask = self.vocabulary.mask_of(tokens)
        if key is not None:
            if len(self._masks) >= _REMEMBERED_MASKS:
                self._masks.clear()
            self._masks[key] = mask
        return mask
