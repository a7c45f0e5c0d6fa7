"""Reads JSON while it is being written: snapshots of the value, and finished list elements.

`Stream.partials` and `Stream.items` start from a constraint's `JsonStructure`.
"""

from asyncsdk.schemas.partial.structure import Elements, JsonStructure
from asyncsdk.types import Partial  # Released pickles name the class by this path.

__all__ = ["Elements", "JsonStructure", "Partial"]
