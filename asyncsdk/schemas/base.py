"""`Constraint`: the one form that every kind of `schema=` argument is turned into."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from asyncsdk.support.threads import offload
from asyncsdk.types import Spec

if TYPE_CHECKING:
    from asyncsdk.schemas.json import Shape
    from asyncsdk.schemas.partial import JsonStructure


@dataclass(frozen=True, eq=False)
class Constraint:
    """A checked schema, with all that a call needs to request and validate an output."""

    spec: Spec
    """What the engine enforces."""
    parse: Callable[[str], Any]
    """Returns an output's value, or raises `InvalidOutputError`. It uses no backend."""
    schema_prompt: str | None = None
    """The description of the constraint that the model is shown."""
    slow: bool = False
    """Whether `parse` may take long enough to need a thread."""
    structure: "JsonStructure | None" = None
    """What `Stream.partials` and `Stream.items` need. Only a JSON constraint has one."""
    original_spec: Spec | None = None
    """The spec before any unwrapping or marking, where it may differ. Digests hash this one."""
    shape: "Shape | None" = None
    """The root of a JSON constraint."""
    has_quotes: bool = False
    labels: tuple[tuple[str, object], ...] = ()
    """The text and the value of each option of a `Choice`."""
    descriptions: tuple[tuple[str, str], ...] = ()
    """The text and the description of each option that has one."""

    def check(self, text: str, source: str | None = None) -> Any:
        """Run `parse`, and check any quotes against the `source`, if there is one."""
        value = self.parse(text)
        if self.has_quotes and self.shape and source is not None:
            from asyncsdk.schemas.validate import check_quotes  # Keeps `import asyncsdk` light.

            check_quotes(self.shape, text, source)
        return value

    async def validate(self, text: str, source: str | None = None) -> Any:
        """Run `check`, in a thread if it may be slow."""
        if self.slow or self.has_quotes:
            return await offload(lambda: self.check(text, source))
        return self.parse(text)
