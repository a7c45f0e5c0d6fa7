"""What a call needs from a pool of examples. `tasks/examples.py` has the pool itself."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from asyncsdk.types.messages import PromptInput

Pair = tuple[PromptInput, Any]
"""A prompt, and the value that is right for it."""


class Neighbour(NamedTuple):
    position: int
    """Its place in the pool."""
    similarity: float
    """Higher is nearer. The scale depends on the search."""


class ExamplePool(ABC):
    pairs: Sequence[Pair]
    k: int
    """How many examples a prompt is shown."""

    @abstractmethod
    async def nearest(self, text: str, count: int) -> list[Neighbour]:
        """Return the `count` pairs whose prompts are most like the text, the nearest first."""
