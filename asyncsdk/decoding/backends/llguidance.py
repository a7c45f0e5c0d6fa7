"""The llguidance backend, which compiles quickly and enforces the most rules."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np
from llguidance import LLMatcher, LLParserLimits

from asyncsdk.decoding.backends.base import Compiled, Compiler, Matcher
from asyncsdk.decoding.vocabulary import Mask, Vocabulary, is_empty
from asyncsdk.errors import EngineError, SchemaError
from asyncsdk.schemas.json import (
    JsonSchema,
    as_lark,
    has_negative_multiples,
    has_only_simple_strings,
    has_quotes,
)
from asyncsdk.schemas.json.as_grammar import LAYOUT
from asyncsdk.schemas.programs import Program, program_for
from asyncsdk.schemas.source import Source
from asyncsdk.types import Spec

_LIMITS = LLParserLimits(
    max_items_in_row=20_000,
    initial_lexer_fuel=20_000_000,
    step_lexer_fuel=4_000_000,
    step_max_items=1_000_000,
    verbose_errors=False,
)
_NO_FORCING = '%llguidance {"no_forcing": true}\n'
"""Otherwise llguidance allows only the tokenizer's output for forced text, which may differ from
that text. `LlguidanceMatcher` does the forcing instead."""
_NO_TOKEN = "NoExtensionBias"
_FORCED_BYTES_READ = 48
"""Enough forced text to decide its first token."""
_FORCED_TEXTS_KEPT = 128
_IN_NO_LIST = b"~^`|" * 4
"""A text that no key or enum has. Trying it is quicker than comparing masks."""


class LlguidanceMatcher(Matcher):
    """`usual_starts` is `_usual_start`, with a cache that a constraint's matchers share."""

    def __init__(
        self,
        template: LLMatcher,
        vocabulary: Vocabulary,
        usual_starts: Callable[[bytes], tuple[int, list[int]] | None],
    ) -> None:
        self._template = template
        self._matcher = template.deep_copy()
        self._usual_starts = usual_starts
        self._mask_length = (vocabulary.tokenizer.vocab_size + 31) // 32
        self._tokens: list[int] = []
        self._cached_after: list[int] = []
        """The tokens that the mask in llguidance's cache follows."""
        self._in_common = 0
        """How many tokens at the start of those two lists are known to be the same."""

    def consume(self, tokens: Sequence[int]) -> int:
        accepted = list(tokens[: self.validate(tokens)])
        if accepted and not self._matcher.consume_tokens(accepted):
            self._raise_if_failed()
        self._tokens += accepted
        return len(accepted)

    def validate(self, tokens: Sequence[int]) -> int:
        count = self._matcher.validate_tokens(list(tokens))
        if count < len(tokens):
            self._raise_if_failed()
        return count

    def rollback(self, count: int) -> None:
        if count:
            del self._tokens[-count:]
            self._in_common = min(self._in_common, len(self._tokens))
            if not self._matcher.rollback(count):
                self._raise_if_failed()

    def fill(self, mask: Mask) -> None:
        if not (forced := self.forced()):
            self._replace_stale_cache(mask)
            self._compute_mask(mask)
        elif (token := self._usual_token(forced[:_FORCED_BYTES_READ])) is None:
            self._compute_mask(mask)  # llguidance does not use its cache here.
        else:
            mask[:] = 0  # Only that token is allowed.
            mask.view(np.uint32)[token // 32] = 1 << token % 32

    def is_complete(self) -> bool:
        return self._matcher.is_accepting()

    def must_end(self) -> bool:
        return self._matcher.is_stopped() and self._matcher.is_accepting()

    def forced(self) -> bytes:
        return b"" if self._matcher.is_accepting() else self._matcher.compute_ff_bytes()

    def _compute_mask(self, mask: Mask) -> None:
        if len(mask) == self._mask_length:
            self._matcher.unsafe_compute_mask_ptr(mask.ctypes.data, mask.nbytes)
        else:  # The tokenizer has more tokens than the model.
            mask[:] = np.frombuffer(self._matcher.compute_bitmask(), np.int32)[: len(mask)]
        if not self._matcher.is_error():
            return
        if self._matcher.get_error().startswith(_NO_TOKEN):
            # llguidance cannot go back from here, and the text may be only a draft's.
            mask[:] = 0
            self._matcher = self._template.deep_copy()
            self._matcher.consume_tokens(self._tokens)
        self._raise_if_failed()

    def _usual_token(self, forced: bytes) -> int | None:
        """Return the usual first token of forced text, which is the one that drafts hold.

        There is none if it could depend on what follows the forced text.
        """
        if (start := self._usual_starts(forced)) is None:
            return None
        first, longer = start
        return None if any(self.validate([token]) for token in longer) else first

    def _replace_stale_cache(self, scratch: Mask) -> None:
        """Make sure that llguidance's cached mask is not from a branch that was rolled back.

        Its key is the lexer's state and the parser's row number, which two branches can share.
        Along one branch, equal keys do mean equal masks. So computing a mask at a point before the
        branches part leaves a cache that is right for both.
        """
        start = self._in_common
        current, cached = self._tokens[start:], self._cached_after[start:]
        if current[: len(cached)] != cached[: len(current)]:
            self._matcher.rollback(len(current))
            self._compute_mask(scratch)
            self._matcher.consume_tokens(current)
        self._cached_after[start:] = current
        self._in_common = len(self._tokens)

    def _raise_if_failed(self) -> None:
        """Raise llguidance's stored error, which would otherwise look like a normal stop."""
        if self._matcher.is_error():
            if (error := self._matcher.get_error()).startswith(_NO_TOKEN):
                raise EngineError("the constraint allows no token after this text")
            raise RuntimeError(error)


class SkippingMatcher(Matcher):
    """Spares a JSON matcher the inside of free strings, which is most of an answer.

    There, plain text leaves the matcher's state as it was. So that text need not be consumed, and
    the string's first mask serves for all of it. That holds only for a schema that
    `has_only_simple_strings`.
    """

    def __init__(self, inner: Matcher, vocabulary: Vocabulary) -> None:
        self._inner = inner
        self._plain_tokens, self._plain_mask = vocabulary.plain_tokens, vocabulary.plain_mask
        self._probe = vocabulary.byte_tokens(_IN_NO_LIST)
        self._masks: list[Mask | None] = [None]
        """For each position, its mask if it is known to be in a free string."""
        self._was_skipped: list[bool] = []

    def consume(self, tokens: Sequence[int]) -> int:
        if skipped := self._count_skippable(tokens):
            self._masks += self._masks[-1:] * skipped
            self._was_skipped += [True] * skipped
        if skipped == len(tokens):
            return skipped
        taken = self._inner.consume(tokens[skipped:])
        self._masks += [None] * taken
        self._was_skipped += [False] * taken
        return skipped + taken

    def validate(self, tokens: Sequence[int]) -> int:
        skipped = self._count_skippable(tokens)
        return skipped + self._inner.validate(tokens[skipped:])

    def rollback(self, count: int) -> None:
        if count:
            self._inner.rollback(self._was_skipped[-count:].count(False))
            del self._masks[-count:], self._was_skipped[-count:]

    def fill(self, mask: Mask) -> None:
        if (known := self._masks[-1]) is not None:
            mask[:] = known
            return
        self._inner.fill(mask)
        is_unlisted = self._inner.validate(self._probe) == len(self._probe)
        if is_unlisted and is_empty(self._plain_mask & ~mask):  # Only a free string allows all.
            self._masks[-1] = mask.copy()

    def is_complete(self) -> bool:
        return self._masks[-1] is None and self._inner.is_complete()

    def must_end(self) -> bool:
        return self._masks[-1] is None and self._inner.must_end()

    def forced(self) -> bytes:
        return self._inner.forced() if self._masks[-1] is None else b""

    def _count_skippable(self, tokens: Sequence[int]) -> int:
        if self._masks[-1] is None:
            return 0
        for count, token in enumerate(tokens):
            if token not in self._plain_tokens:
                return count
        return len(tokens)


def _usual_start(vocabulary: Vocabulary, forced: bytes) -> tuple[int, list[int]] | None:
    """For a text of several tokens, return its first, and the tokens that would reach past it."""
    usual = vocabulary.encode(forced)
    if len(usual) < 2:
        return None
    return usual[0], vocabulary.extending(forced)


class LlguidanceCompiler(Compiler):
    name = "llguidance"

    def __init__(self, vocabulary: Vocabulary) -> None:
        if vocabulary.tokenizer is None:
            message = 'llguidance cannot read this model\'s tokenizer. Use backend="auto".'
            raise SchemaError(message, backend=self.name)
        super().__init__(vocabulary)

    def compile(self, spec: Spec) -> Compiled:
        program = program_for(spec, self.name)
        try:
            return self.compile_program(program)
        except SchemaError:
            if spec.kind != "json":
                raise
        # Find the rules that llguidance cannot compile, and leave those to validation.
        return self.compile_program(program_for(spec, self.name, self._compiles))

    def quoting(self, compiled: Compiled, source: str) -> Compiled:
        program = compiled.program
        if program.kind != "json" or not has_quotes(json.loads(program.text)):
            return compiled
        # Once a word is begun, the output cannot end before the word does.
        longest_word = max(len(word) for word in source.encode().split() or [b""])
        words = (unit.encode() for unit in Source(source).units() if unit.isalnum())
        short_quote = min(words, key=lambda word: (word.isdigit(), len(word)), default=b"") + b'"'
        hints = program.hints._replace(
            reach=program.hints.reach + min(longest_word, 256),
            examples=(*program.hints.examples, short_quote),
        )
        return self.compile_program(replace(program, hints=hints, source=source))

    def build(self, program: Program) -> tuple[Callable[[], Matcher], int]:
        tokenizer = self.vocabulary.tokenizer
        grammar = LLMatcher.grammar_from_lark(_NO_FORCING + lark_for(program))
        template = LLMatcher(tokenizer, grammar, log_level=0, limits=_LIMITS)
        if template.is_error():
            raise ValueError(template.get_error())
        size = 50_000 + 100 * len(program.text)
        usual_starts = lru_cache(_FORCED_TEXTS_KEPT)(partial(_usual_start, self.vocabulary))
        new_matcher = partial(LlguidanceMatcher, template, self.vocabulary, usual_starts)
        if program.kind == "json" and has_only_simple_strings(json.loads(program.text)):
            return lambda: SkippingMatcher(new_matcher(), self.vocabulary), size
        return new_matcher, size

    def _compiles(self, schema: JsonSchema) -> bool:
        try:
            self.build(Program("json", json.dumps(schema)))
        except ValueError:
            return False
        return True


def lark_for(program: Program) -> str:
    """Write a program in llguidance's dialect of Lark."""
    if program.kind == "json":
        schema = json.loads(program.text)
        if program.source is not None or has_negative_multiples(schema):
            return as_lark(schema, program.source)
        return f"start: %json {json.dumps(schema | {'x-guidance': LAYOUT})}"
    if program.kind != "regex":
        return program.text
    terms = (f"/{pattern}/" if pattern else '""' for pattern in (program.text, *program.also))
    return f"start: TEXT\nTEXT: {' & '.join(terms)}"
