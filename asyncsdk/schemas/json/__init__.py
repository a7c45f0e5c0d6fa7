"""JSON Schema: from a schema of any draft, or a Pydantic type, to one that a backend enforces.

A checked `Document` goes through `rewrite` to become shapes, and those go through `lower`.
"""

from asyncsdk.schemas.json.as_grammar import (
    as_lark,
    has_negative_multiples,
    has_only_simple_strings,
    has_quotes,
)
from asyncsdk.schemas.json.document import BROKEN_SCHEMA_ERRORS, Document
from asyncsdk.schemas.json.fitting import Fitting, branches_of, child_of
from asyncsdk.schemas.json.lowering import Probe, lower
from asyncsdk.schemas.json.pydantic_types import json_schema_of
from asyncsdk.schemas.json.rewriting import rewrite
from asyncsdk.schemas.json.shapes import Shape, dumps, reachable
from asyncsdk.schemas.json.subschemas import UNENFORCED, JsonSchema, Node, walk
from asyncsdk.schemas.json.wrappers import unwrap

__all__ = [
    "BROKEN_SCHEMA_ERRORS",
    "UNENFORCED",
    "Document",
    "Fitting",
    "JsonSchema",
    "Node",
    "Probe",
    "Shape",
    "as_lark",
    "branches_of",
    "child_of",
    "dumps",
    "has_negative_multiples",
    "has_only_simple_strings",
    "has_quotes",
    "json_schema_of",
    "lower",
    "reachable",
    "rewrite",
    "unwrap",
    "walk",
]
