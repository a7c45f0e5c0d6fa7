"""The Outlines backend. It builds an automaton over tokens, which can take seconds."""

from collections import defaultdict
from collections.abc import Callable

import outlines_core
from outlines_core.json_schema import build_regex_from_schema

from asyncsdk.decoding.backends.base import Compiler, Matcher, StackMatcher
from asyncsdk.decoding.vocabulary import Mask, Vocabulary
from asyncsdk.schemas.programs import Program

_WHITESPACE = "(?:gap){0}"
"""Stands in for Outlines' whitespace pattern, and is then replaced by our fixed layout."""
_PREFIX = "a"
"""Put before each pattern and then skipped: Outlines refuses patterns that match an empty text."""
_MAX_FORCED_BYTES = 64


class _Automaton:
    """An Outlines index and a cache of its forced steps, shared by a constraint's matchers."""

    def __init__(self, index: outlines_core.Index, vocabulary: Vocabulary) -> None:
        self.index = index
        self.vocabulary = vocabulary
        (prefix,) = vocabulary.byte_tokens(_PREFIX.encode())
        start = index.get_next_state(index.get_initial_state(), prefix)
        if start is None:
            raise ValueError("no text matches it")
        self.start = start
        self._forced: dict[int, tuple[bytes, int] | None] = {}

    def forced_step(self, state: int) -> tuple[bytes, int] | None:
        """Return the only byte allowed in a state, and the next state, unless there is a choice."""
        if state not in self._forced:
            tokens = self.vocabulary.byte_tokens(bytes(range(256)))
            steps = [
                (self.vocabulary.pieces[token], following)
                for token in tokens
                if (following := self.index.get_next_state(state, token)) is not None
            ]
            is_forced = len(steps) == 1 and not self.index.is_final_state(state)
            self._forced[state] = steps[0] if is_forced else None
        return self._forced[state]


class OutlinesMatcher(StackMatcher[int]):
    def __init__(self, automaton: _Automaton) -> None:
        super().__init__(automaton.start)
        self._automaton = automaton
        self._index = automaton.index

    def after(self, token: int) -> int | None:
        state: int | None = self._index.get_next_state(self.state, token)
        return state

    def fill(self, mask: Mask) -> None:
        tokens = self._index.get_allowed_tokens(self.state)
        mask[:] = self._automaton.vocabulary.mask_of(tokens or ())

    def is_complete(self) -> bool:
        return bool(self._index.is_final_state(self.state))

    def forced(self) -> bytes:
        text, state = b"", self.state
        while len(text) < _MAX_FORCED_BYTES and (step := self._automaton.forced_step(state)):
            text, state = text + step[0], step[1]
        return text


class OutlinesCompiler(Compiler):
    name = "outlines"

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__(vocabulary)
        tokens = defaultdict(list)
        for token, piece in enumerate(vocabulary.pieces):
            if piece:
                tokens[piece].append(token)
        self._tokens = outlines_core.Vocabulary(vocabulary.eos, dict(tokens))

    def build(self, program: Program) -> tuple[Callable[[], Matcher], int]:
        pattern = program.text
        if program.kind == "json":
            pattern = build_regex_from_schema(program.text, _WHITESPACE)
            for separator in ",:":
                pattern = pattern.replace(separator + _WHITESPACE, separator + " ")
            pattern = pattern.replace(_WHITESPACE, "")
        # Without the `$`, Outlines drops an alternative that starts with an earlier one, such as
        # `C++` after `C`.
        index = outlines_core.Index(f"{_PREFIX}(?:{pattern})$", self._tokens)
        automaton = _Automaton(index, self.vocabulary)
        return lambda: OutlinesMatcher(automaton), _estimate_size(index, self.vocabulary)


def _estimate_size(index: outlines_core.Index, vocabulary: Vocabulary) -> int:
    """Estimate an index's bytes, from a sample of tokens in each state that ASCII text reaches."""
    steps = vocabulary.byte_tokens(bytes(range(0x20, 0x7F)))
    sample = range(0, vocabulary.size, 512)
    states = [index.get_initial_state()]
    seen = {*states, None}
    for state in states:
        following = {index.get_next_state(state, token) for token in steps} - seen
        seen |= following
        states += following
    found = sum(
        index.get_next_state(state, token) is not None for state in states for token in sample
    )
    return 16 * (512 * found + 64 * len(states))
