"""Finds the `Constraint` for a `schema=` argument: in a cache, or by building it."""

import threading
from collections.abc import Hashable

from cachetools import LRUCache

from asyncsdk.errors import SchemaError
from asyncsdk.schemas import limits
from asyncsdk.schemas.base import Constraint
from asyncsdk.schemas.forms import Choice, Grammar, Regex
from asyncsdk.support.threads import offload

__all__ = ["Constraint", "constraint_for", "resolve"]

_MAX_CHARACTERS_ON_LOOP = 50_000  # For a larger schema, even the cache key is made in a thread.
_cache: LRUCache[Hashable, Constraint] = LRUCache(maxsize=256)
_cache_lock = threading.Lock()  # Even a look-up changes the order of the entries.


async def resolve(schema: object) -> Constraint:
    """Return the schema's constraint. Unless it is cached, the work is done in a thread."""
    cached = _cached(_cache_key(schema, _MAX_CHARACTERS_ON_LOOP))
    return cached or await offload(lambda: constraint_for(schema))


def constraint_for(schema: object) -> Constraint:
    """Return the schema's constraint, or raise `SchemaError`. This can block for a long time."""
    # This imports jsonschema and Lark, which take longer to import than the rest of the SDK.
    from asyncsdk.schemas.building import build

    key = _cache_key(schema, limits.SCHEMA_CHARACTERS)
    constraint = _cached(key)
    if constraint is None:
        constraint = build(schema)
        if key is not None:
            with _cache_lock:
                _cache[key] = constraint
    return constraint


def _cache_key(schema: object, max_length: int) -> Hashable | None:
    """Return the key to cache a schema under, or `None` if it is too large or not hashable."""
    contents = list(vars(schema).values()) if type(schema) in (Choice, Grammar, Regex) else schema
    try:
        if limits.minimum_length(contents, max_length) > max_length:
            return None
        # The key holds the `repr` because a dict may change between calls, and because
        # `Literal["a", "b"]` equals `Literal["b", "a"]`.
        key: Hashable = repr(schema) if type(schema) is dict else (schema, repr(schema))
        if isinstance(schema, Choice):  # The members of two `StrEnum`s can agree in both.
            key = (key, tuple(map(type, schema.options)))
        hash(key)
    except (TypeError, ValueError, RecursionError, SchemaError):
        return None
    return key


def _cached(key: Hashable | None) -> Constraint | None:
    with _cache_lock:
        return _cache.get(key)
