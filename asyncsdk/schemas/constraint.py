"""Turns whatever was passed as `schema=` into one kind of object, and remembers the result."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from asyncsdk._threads import offload
from asyncsdk.errors import SchemaError
from asyncsdk.schemas import limits
from asyncsdk.schemas.forms import Choice, Grammar, Regex
from asyncsdk.schemas.spec import Spec

if TYPE_CHECKING:
    from asyncsdk.schemas.elements import Structure

_CACHE_ENTRIES = 256
_QUICK_CHARACTERS = 50_000  # A larger constraint is not even looked up on the caller's loop.
_cache: OrderedDict[Hashable, "Constraint"] = OrderedDict()
_cache_lock = threading.Lock()


@dataclass(frozen=True)
class Constraint:
    spec: Spec
    """What the engine enforces."""
    parse: Callable[[str], Any]
    """Returns a text's value, or raises `InvalidOutputError`. No backend has a part in it."""
    brief: str | None = None
    """What the model is shown."""
    slow: bool = False
    """Whether `parse` may take long enough to need a thread."""
    structure: "Structure | None" = None
    """What partial views follow. Only JSON has one."""

    async def validate(self, text: str) -> Any:
        return await offload(lambda: self.parse(text)) if self.slow else self.parse(text)


async def resolve(schema: object) -> Constraint:
    """`constraint_for`, kept off the caller's loop unless the answer is at hand."""
    return _cached(_key(schema, _QUICK_CHARACTERS)) or await offload(lambda: constraint_for(schema))


def constraint_for(schema: object) -> Constraint:
    # This pulls in jsonschema and Lark, which take longer to import than all the rest.
    from asyncsdk.schemas.building import build

    key = _key(schema, limits.SCHEMA_CHARACTERS)
    constraint = _cached(key)
    if constraint is None:
        constraint = Constraint(*build(schema))
        if key is not None:
            with _cache_lock:
                _cache[key] = constraint
                if len(_cache) > _CACHE_ENTRIES:
                    _cache.popitem(last=False)
    return constraint


def _key(schema: object, most: int) -> Hashable | None:
    contents = list(vars(schema).values()) if type(schema) in (Choice, Grammar, Regex) else schema
    try:
        if limits.least_size(contents, most) > most:
            return None
        # A dict may change between calls, and `Literal["a", "b"]` equals `Literal["b", "a"]`.
        key = repr(schema) if type(schema) is dict else (schema, repr(schema))
        hash(key)
    except (TypeError, ValueError, RecursionError, SchemaError):
        return None
    return key


def _cached(key: Hashable | None) -> Constraint | None:
    with _cache_lock:
        if key in _cache:
            _cache.move_to_end(key)
        return _cache.get(key)
