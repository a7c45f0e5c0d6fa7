"""`Quote`: the type of a string that must be copied from the prompt."""

from dataclasses import dataclass
from typing import Annotated, Any

QUOTE_FORMAT = "quote"


@dataclass(frozen=True)
class _Quoted:
    """Marks the JSON Schema only, so the type stays a plain `str` everywhere else."""

    def __get_pydantic_json_schema__(self, core_schema: Any, handler: Any) -> dict[str, Any]:
        return {**handler(core_schema), "format": QUOTE_FORMAT}


Quote = Annotated[str, _Quoted()]
"""A `str` that holds one unbroken stretch of the last user message, from word edge to word edge.

A run of whitespace is written as one space. In a JSON Schema, it is a string whose `format` is
`quote`.

Example:
    class Receipt(BaseModel):
        company: Quote
        total: Quote | None
"""
