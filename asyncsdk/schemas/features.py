"""What each backend can enforce."""

from dataclasses import dataclass

from asyncsdk.schemas.regex import Dialect
from asyncsdk.types import BackendName

_NUMBER_KEYWORDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_OBJECT_KEYWORDS = ("patternProperties", "minProperties", "maxProperties")


@dataclass(frozen=True)
class BackendFeatures:
    dialect: Dialect
    """How the patterns in a JSON Schema must be written for the backend."""
    lacks: frozenset[str] = frozenset()
    """JSON Schema keywords that the backend ignores or gets wrong."""
    intersects: bool = False
    """Whether it can apply several rules to one string, and both names and patterns to one key."""
    greedy_lexer: bool = False
    """Whether it splits a grammar's text into the longest terminals, whatever follows."""
    masks_short_decimals: bool = False
    """Whether it masks some numbers that have fewer decimal places than a bound or a step."""
    quotes: bool = False
    """Whether it can hold a string to the stretches of a text."""
    unescaped: frozenset[str] = frozenset()
    """Keywords whose strings it writes without JSON's escapes."""

    @property
    def supports_recursion(self) -> bool:
        """Whether the backend can follow references, which grammars need too."""
        return "$ref" not in self.lacks


BACKEND_FEATURES: dict[BackendName, BackendFeatures] = {
    "llguidance": BackendFeatures(
        Dialect(), intersects=True, greedy_lexer=True, masks_short_decimals=True, quotes=True
    ),
    "xgrammar": BackendFeatures(Dialect(raw_json=True), frozenset({"multipleOf"})),
    "outlines": BackendFeatures(
        Dialect(raw_json=True, ascii_words=True),
        frozenset({"$ref", *_NUMBER_KEYWORDS, *_OBJECT_KEYWORDS}),
        unescaped=frozenset({"properties"}),
    ),
    "lm-format-enforcer": BackendFeatures(
        Dialect(raw_json=True, ascii_words=True),
        frozenset({"$ref", "prefixItems", *_NUMBER_KEYWORDS, *_OBJECT_KEYWORDS}),
        unescaped=frozenset({"properties", "enum"}),
    ),
}
