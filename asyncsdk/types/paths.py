"""The ways to name a place in a JSON value."""

Path = tuple[str | int, ...]
"""The keys and indices that lead to it."""


def pointer_of(path: Path) -> str:
    """Return the JSON pointer, such as `/items/0/name`. That of the whole value is empty."""
    return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in path)


def field_of(path: Path) -> str:
    """Return the pointer with `*` for each index, which all items of a list share."""
    return pointer_of(tuple("*" if isinstance(step, int) else step for step in path))
