"""The xgrammar backend, which compiles more slowly but fills masks fastest."""

from collections.abc import Callable, Sequence

import torch
import xgrammar

from asyncsdk.decoding.backends.base import Compiler, Matcher
from asyncsdk.decoding.vocabulary import Mask, Vocabulary
from asyncsdk.schemas.programs import Program


class XgrammarMatcher(Matcher):
    def __init__(self, grammar: xgrammar.CompiledGrammar, vocabulary: Vocabulary) -> None:
        self._matcher = xgrammar.GrammarMatcher(grammar)
        self._pieces = vocabulary.pieces

    def consume(self, tokens: Sequence[int]) -> int:
        for count, token in enumerate(tokens):
            if not self._pieces[token] or not self._matcher.accept_token(token):
                return count
        return len(tokens)

    def rollback(self, count: int) -> None:
        if count:
            self._matcher.rollback(count)

    def fill(self, mask: Mask) -> None:
        self._matcher.fill_next_token_bitmask(torch.from_numpy(mask))

    def is_complete(self) -> bool:
        return bool(self._matcher.is_completed())

    def forced(self) -> bytes:
        try:
            return str(self._matcher.find_jump_forward_string()).encode()
        except UnicodeError:  # The forced text begins or ends inside a character.
            return b""


class XgrammarCompiler(Compiler):
    name = "xgrammar"

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__(vocabulary)
        tokens = xgrammar.TokenizerInfo(
            vocabulary.pieces, vocab_size=vocabulary.size, stop_token_ids=[vocabulary.eos]
        )
        self._compiler = xgrammar.GrammarCompiler(tokens, max_threads=2, cache_enabled=False)

    def build(self, program: Program) -> tuple[Callable[[], Matcher], int]:
        match program.kind:
            case "json":
                grammar = self._compiler.compile_json_schema(
                    program.text, any_whitespace=False, separators=(", ", ": "), strict_mode=False
                )
            case "regex":
                grammar = self._compiler.compile_regex(program.text)
            case _:
                grammar = self._compiler.compile_lark(program.text)
        return lambda: XgrammarMatcher(grammar, self.vocabulary), grammar.memory_size_bytes
