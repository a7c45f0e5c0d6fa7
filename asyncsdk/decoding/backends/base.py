"""The interfaces that a backend implements. `Guide` adds stop tokens, thinking and closing."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

from asyncsdk.decoding.vocabulary import Mask, Vocabulary
from asyncsdk.errors import SchemaError
from asyncsdk.schemas.programs import Program, program_for
from asyncsdk.types import BackendName, Spec

State = TypeVar("State")


class Matcher(ABC):
    """One request's position in a constraint."""

    @abstractmethod
    def consume(self, tokens: Sequence[int]) -> int:
        """Advance over the tokens up to the first that is not allowed, and return their count."""

    @abstractmethod
    def rollback(self, count: int) -> None:
        """Undo the last `count` tokens."""

    @abstractmethod
    def fill(self, mask: Mask) -> None:
        """Overwrite `mask` with the tokens that may come next. Special tokens' bits are ignored."""

    @abstractmethod
    def is_complete(self) -> bool:
        """Say whether the text may end here."""

    @abstractmethod
    def forced(self) -> bytes:
        """Return the text that must come next, or a prefix of it."""

    def must_end(self) -> bool:
        """Say whether the text must end here. A backend that cannot tell cheaply says no."""
        return False

    def validate(self, tokens: Sequence[int]) -> int:
        """Return the count that `consume` would, without advancing."""
        count = self.consume(tokens)
        self.rollback(count)
        return count


class StackMatcher(Matcher, Generic[State]):
    """A base for backends with immutable states. It stores one for each token, for rollbacks."""

    def __init__(self, start: State) -> None:
        self._states = [start]

    @property
    def state(self) -> State:
        return self._states[-1]

    @abstractmethod
    def after(self, token: int) -> State | None:
        """Return the state after the token, or `None` if the token is not allowed."""

    def consume(self, tokens: Sequence[int]) -> int:
        for count, token in enumerate(tokens):
            if (state := self.after(token)) is None:
                return count
            self._states.append(state)
        return len(tokens)

    def rollback(self, count: int) -> None:
        del self._states[len(self._states) - count :]


@dataclass(frozen=True)
class Compiled:
    """A constraint compiled by one backend, shared by all the requests that use it."""

    backend: BackendName
    program: Program
    new_matcher: Callable[[], Matcher]
    size: int
    """An estimate of its memory use in bytes, for the cache."""
    vocabulary: Vocabulary | None = None
    """Set if its matchers take more tokens than the model's vocabulary counts as text."""


class Compiler(ABC):
    """Compiles constraints for one vocabulary. Several threads may use it at once."""

    name: ClassVar[BackendName]

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary

    def compile(self, spec: Spec) -> Compiled:
        """Rewrite a constraint for this backend and compile it, or raise `SchemaError`."""
        return self.compile_program(program_for(spec, self.name))

    def quoting(self, compiled: Compiled, source: str) -> Compiled:
        """Compile a constraint again, with its quotes held to a text, if this backend can."""
        return compiled

    def compile_program(self, program: Program) -> Compiled:
        try:
            new_matcher, size = self.build(program)
        except Exception as error:
            message = f"{self.name} cannot compile the constraint: {error!s:.500}"
            raise SchemaError(message, backend=self.name) from None
        hints_size = sum(map(len, program.hints.tails))
        return Compiled(self.name, program, new_matcher, size + len(program.text) + hints_size)

    @abstractmethod
    def build(self, program: Program) -> tuple[Callable[[], Matcher], int]:
        """Return a factory of independent matchers, and its size in bytes."""
