"""What a backend has to offer. It knows nothing of stop tokens, thinking or budgets."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

from asyncsdk.decoding.vocabulary import Mask, Vocabulary
from asyncsdk.errors import SchemaError
from asyncsdk.schemas.programs import Program, program_for
from asyncsdk.schemas.spec import BackendName, Spec

State = TypeVar("State")


class Matcher(ABC):
    """One request's position in a constraint."""

    @abstractmethod
    def consume(self, tokens: Sequence[int]) -> int:
        """Take as many of the tokens as are allowed, and say how many."""

    @abstractmethod
    def rollback(self, count: int) -> None: ...

    @abstractmethod
    def fill(self, mask: Mask) -> None:
        """Write which tokens may come next. The bits of special tokens do not matter."""

    @abstractmethod
    def is_complete(self) -> bool:
        """Whether the text may end here."""

    @abstractmethod
    def forced(self) -> bytes:
        """The text that has to come next, or a start of it."""

    def is_exhausted(self) -> bool:
        """Whether the text has to end here. A backend that cannot tell cheaply says no."""
        return False

    def validate(self, tokens: Sequence[int]) -> int:
        """Like `consume`, but the matcher stays where it is."""
        count = self.consume(tokens)
        self.rollback(count)
        return count


class StackMatcher(Matcher, Generic[State]):
    """For a backend whose states are values. It keeps one for each token, to roll back to."""

    def __init__(self, start: State) -> None:
        self._states = [start]

    @property
    def state(self) -> State:
        return self._states[-1]

    @abstractmethod
    def after(self, token: int) -> State | None:
        """The state that the token leads to, if it is allowed."""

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
    backend: BackendName
    program: Program
    new_matcher: Callable[[], Matcher]
    size: int
    """About how many bytes it holds."""


class Compiler(ABC):
    """Holds a backend's data about one tokenizer. Several threads may compile at once."""

    name: ClassVar[BackendName]

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary

    def compile(self, spec: Spec) -> Compiled:
        return self._compile(program_for(spec, self.name))

    def _compile(self, program: Program) -> Compiled:
        try:
            new_matcher, size = self.build(program)
        except Exception as error:
            message = f"{self.name} cannot compile the constraint: {error!s:.500}"
            raise SchemaError(message, backend=self.name) from None
        hints = sum(map(len, program.hints.tails))
        return Compiled(self.name, program, new_matcher, size + len(program.text) + hints)

    @abstractmethod
    def build(self, program: Program) -> tuple[Callable[[], Matcher], int]:
        """Return a maker of matchers that share no state, and its size in bytes."""
