"""Finds the keywords that stop a backend from compiling a schema, by trying it without them."""

from collections.abc import Callable, Iterable

from asyncsdk.schemas.json.subschemas import JsonSchema

Probe = Callable[[JsonSchema], bool]
"""Says whether a backend compiles a schema."""


def drop_failing_keywords(schema: JsonSchema, suspects: Iterable[str], probe: Probe) -> list[str]:
    """Delete suspect keywords from the schema, in order, until it compiles. Return them."""
    shallow = _without_children(schema)
    present = [keyword for keyword in suspects if keyword in schema]
    if not present or probe(shallow):
        return []

    def fails_without(keyword: str) -> bool:
        return not probe({key: value for key, value in shallow.items() if key != keyword})

    present.sort(key=fails_without)  # If deleting one keyword is enough, the others stay.
    dropped = []
    for keyword in present:
        if keyword in schema and not probe(_without_children(schema)):
            del schema[keyword]
            if keyword == "patternProperties" and "properties" not in schema:
                schema["additionalProperties"] = True
            dropped.append(keyword)
    return dropped


def _without_children(schema: JsonSchema) -> JsonSchema:
    """Return a copy that has the schema's own rules, and allows anything as a child."""
    shallow = {key: value for key, value in schema.items() if key not in ("items", "prefixItems")}
    for keyword in ("properties", "patternProperties"):
        if keyword in shallow:
            shallow[keyword] = dict.fromkeys(shallow[keyword], True)
    if shallow.get("additionalProperties"):
        shallow["additionalProperties"] = True
    return shallow
