"""llguidance: quick to compile, and it enforces the most."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llguidance import LLMatcher, LLParserLimits

from asyncsdk.decoding.backends.base import Compiled, Compiler, Matcher
from asyncsdk.decoding.vocabulary import Mask
from asyncsdk.errors import SchemaError
from asyncsdk.schemas.lowering import Schema
from asyncsdk.schemas.programs import Program, program_for
from asyncsdk.schemas.spec import Spec

LAYOUT: Any = {"item_separator": ", ", "key_separator": ": ", "whitespace_flexible": False}
_LIMITS = LLParserLimits(
    max_items_in_row=20_000,
    initial_lexer_fuel=20_000_000,
    step_lexer_fuel=4_000_000,
    step_max_items=1_000_000,
    verbose_errors=False,
)


class LlguidanceMatcher(Matcher):
    def __init__(self, matcher: LLMatcher, words: int) -> None:
        self._matcher = matcher
        self._words = words

    def consume(self, tokens: Sequence[int]) -> int:
        count = self.validate(tokens)
        if count and not self._matcher.consume_tokens(list(tokens[:count])):
            self._check()
        return count

    def validate(self, tokens: Sequence[int]) -> int:
        count = self._matcher.validate_tokens(list(tokens))
        if count < len(tokens):
            self._check()
        return count

    def rollback(self, count: int) -> None:
        if count and not self._matcher.rollback(count):
            self._check()

    def fill(self, mask: Mask) -> None:
        if len(mask) == self._words:
            self._matcher.unsafe_compute_mask_ptr(mask.ctypes.data, mask.nbytes)
        else:  # The tokenizer has more tokens than the model.
            mask[:] = np.frombuffer(self._matcher.compute_bitmask(), np.int32)[: len(mask)]
        self._check()

    def is_complete(self) -> bool:
        return self._matcher.is_accepting()

    def is_exhausted(self) -> bool:
        return self._matcher.is_stopped() and self._matcher.is_accepting()

    def forced(self) -> bytes:
        return b"" if self._matcher.is_accepting() else self._matcher.compute_ff_bytes()

    def _check(self) -> None:
        """Left alone, an error of llguidance's looks like a normal stop."""
        if self._matcher.is_error():
            raise RuntimeError(self._matcher.get_error())


class LlguidanceCompiler(Compiler):
    name = "llguidance"

    def compile(self, spec: Spec) -> Compiled:
        program = program_for(spec, self.name)
        try:
            return self._compile(program)
        except SchemaError:
            if spec.kind != "json":
                raise
        # Some rule is beyond it. Find out which, and leave those to validation.
        return self._compile(program_for(spec, self.name, self._compiles))

    def build(self, program: Program) -> tuple[Callable[[], Matcher], int]:
        tokenizer = self.vocabulary.tokenizer
        first = LLMatcher(tokenizer, _grammar(program), log_level=0, limits=_LIMITS)
        if first.is_error():
            raise ValueError(first.get_error())
        words = (tokenizer.vocab_size + 31) // 32
        return lambda: LlguidanceMatcher(first.deep_copy(), words), 50_000 + 100 * len(program.text)

    def _compiles(self, schema: Schema) -> bool:
        try:
            self.build(Program("json", json.dumps(schema)))
        except ValueError:
            return False
        return True


def lark_for(program: Program) -> str:
    """A pattern or a grammar, in llguidance's dialect of Lark."""
    if program.kind != "regex":
        return program.text
    parts = (f"/{part}/" if part else '""' for part in (program.text, *program.also))
    return f"start: TEXT\nTEXT: {' & '.join(parts)}"


def _grammar(program: Program) -> str:
    if program.kind == "json":
        return LLMatcher.grammar_from_json_schema(program.text, overrides=LAYOUT)
    return LLMatcher.grammar_from_lark(lark_for(program))


COMPILER = LlguidanceCompiler
