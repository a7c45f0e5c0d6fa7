"""A value that is valid under a JSON Schema can be written, apart from the documented narrowings.

The narrowings are worked out here from the schema itself, with none of the rewriting code.
"""

import json
import random
from decimal import Decimal
from functools import cache

from asyncsdk import SchemaError
from asyncsdk.decoding.offline import router_without_a_model
from asyncsdk.protocol.hook import Guidance
from asyncsdk.schemas.json import BROKEN_SCHEMA_ERRORS, Document, dumps, formats
from asyncsdk.schemas.json.document import DRAFTS
from asyncsdk.schemas.json.subschemas import children_of_all
from asyncsdk.schemas.regex import pattern_occurs
from asyncsdk.types import Spec
from tests.fuzz.inputs import Dice, noise
from tests.fuzz.schema import some_schema, some_value

SEEDS = noise(60, 60)
WORDS = ()

_KEYWORDS_OF_TYPE = {
    dict: "properties required additionalProperties patternProperties propertyNames minProperties "
    "maxProperties unevaluatedProperties dependencies dependentRequired dependentSchemas",
    list: "items prefixItems unevaluatedItems minItems maxItems uniqueItems contains",
    str: "pattern minLength maxLength",
    int | float: "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf divisibleBy",
}
_DEPENDENCIES = ("dependencies", "dependentRequired", "dependentSchemas")
_NUMBERS = (-15, -3, -2, -1.5, -0.5, 0.25, 1.5, 4, 6)
_router = cache(router_without_a_model)


def check(data):
    schema = some_schema(Dice(data))
    rng = random.Random(data)
    values = [some_value(Dice(rng.randbytes(20)), 2) for _ in range(40)]
    assert not unwritable(schema, [*values, *_NUMBERS, None]), schema


def unwritable(schema, values, backend="auto"):
    """Return the values that are valid, and that no narrowing excuses, but that are masked."""
    try:
        document = Document(json.dumps(schema))
        is_default_draft = "$schema" not in schema and document.draft == 2020
        if not is_default_draft and _has_keyword_of_another_draft(document):
            return []
        valid = [value for value in values if document.allows(document.root, value)]
        expected = [value for value in valid if _is_promised(document, [document.root], value)]
    except (SchemaError, RecursionError, *BROKEN_SCHEMA_ERRORS):
        return []  # A reference leads back to itself, or to a part that is broken.
    try:
        guidance = Guidance(Spec("json", document.text), {"backend": backend})
        compiled = _router().route(guidance).result()
    except SchemaError as error:
        return expected if "No value" in str(error) else []
    return [value for value in expected if not _can_write(compiled.new_matcher(), value)]


def _has_keyword_of_another_draft(document):
    """The masks follow such a keyword, which the draft itself ignores."""
    known = {keyword for draft in DRAFTS.values() for keyword in draft.VALIDATORS}
    foreign = known - DRAFTS[document.draft].VALIDATORS.keys()
    foreign -= {"exclusiveMinimum", "exclusiveMaximum"} if document.draft <= 4 else set()
    foreign -= {"required"} if document.draft == 3 else set()
    return any(f'"{keyword}":' in document.text for keyword in foreign)


def _can_write(matcher, value):
    return any(matcher.is_complete() for _ in _spellings(matcher, value))


def _spellings(matcher, value):
    """Yield with the matcher after each allowed spelling: keys in any order, 2.0 also as 2."""
    if isinstance(value, dict | list):
        opening, closing = "{}" if isinstance(value, dict) else "[]"
        for _ in _after(matcher, opening):
            for _ in _members(matcher, value, ""):
                yield from _after(matcher, closing)
        return
    yield from _after(matcher, dumps(value))
    if isinstance(value, float):
        plain = str(int(value)) if value.is_integer() else f"{Decimal(repr(value)):f}"
        yield from _after(matcher, plain) if plain != dumps(value) else ()


def _members(matcher, members, separator):
    if not members:
        yield
    elif isinstance(members, list):
        for _ in _after(matcher, separator):
            for _ in _spellings(matcher, members[0]):
                yield from _members(matcher, members[1:], ", ")
    else:
        for key, member in members.items():
            for _ in _after(matcher, f"{separator}{dumps(key)}: "):
                for _ in _spellings(matcher, member):
                    others = {name: other for name, other in members.items() if name != key}
                    yield from _members(matcher, others, ", ")


def _after(matcher, text):
    count = matcher.consume(list(text.encode()))
    if count == len(text.encode()):
        yield
    matcher.rollback(count)


def _is_promised(document, nodes, value):
    """Whether no narrowing applies to a value that is valid under the nodes."""
    if value is None and any(node.keywords.get("nullable") is True for node in nodes):
        return True
    nodes = list(
        {id(n.keywords): n for node in nodes for n in _applied(document, node, value)}.values()
    )
    present = {keyword for node in nodes for keyword in node.keywords}
    if present & {"enum", "const"}:
        return True
    if "type" not in present:
        implied = [kind for kind, words in _KEYWORDS_OF_TYPE.items() if present & {*words.split()}]
        if not implied and any(node.keywords.get("format") in formats.PATTERNS for node in nodes):
            implied = [str]
        if implied and (isinstance(value, bool) or not isinstance(value, tuple(implied))):
            return False
    if isinstance(value, dict):
        return all(_is_promised_key(document, nodes, key, value[key]) for key in value)
    if isinstance(value, list):
        return all(_is_promised_item(document, nodes, *pair) for pair in enumerate(value))
    return True


def _applied(document, node, value):
    """Yield the node, and the subschemas that apply to the same value. Unions take one branch."""
    parts = node.included()
    if not node.is_only_reference:
        yield node
        for keyword in ("anyOf", "oneOf"):
            options = node.children(keyword)
            parts += [option for option in options if document.allows(option, value)][:1]
        for condition in node.children("if"):
            met = document.allows(condition, value)
            parts += [condition] * met + node.children("then" if met else "else")
        for keyword in _DEPENDENCIES if isinstance(value, dict) else ():
            for key in node.keywords.get(keyword, {}).keys() & value.keys():
                parts.append(node.child(keyword, key))
    for part in parts:
        yield from _applied(document, part, value)


def _is_promised_key(document, nodes, key, member):
    """An object that lists its properties gets no others, unless it asks for them."""
    below = []
    for node in nodes:
        patterns = node.keywords.get("patternProperties", ())
        steps = [
            ("patternProperties", pattern) for pattern in patterns if pattern_occurs(pattern, key)
        ]
        steps += [("properties", key)] * (key in node.keywords.get("properties", ()))
        own = [node.child(*step) for step in steps]
        below += own or node.children("additionalProperties")
    below = below or children_of_all(nodes, "unevaluatedProperties")
    lists_keys = any(node.keywords.keys() & {"properties", "patternProperties"} for node in nodes)
    return bool(below or not lists_keys) and _is_promised(document, below, member)


def _is_promised_item(document, nodes, index, item):
    """A tuple gets no further items, unless it asks for them."""
    below, is_tuple = [], False
    for node in nodes:
        older = isinstance(node.keywords.get("items"), list)
        prefix, rest = ("items", "additionalItems") if older else ("prefixItems", "items")
        fixed = node.children(prefix)
        below += fixed[index : index + 1] or node.children(rest)
        is_tuple |= bool(fixed)
    contained = [n for n in children_of_all(nodes, "contains") if document.allows(n, item)]
    below = below or contained[:1] or children_of_all(nodes, "unevaluatedItems")
    return bool(below or not is_tuple) and _is_promised(document, below, item)
