"""Values as JSON that a browser can parse."""

import json
from dataclasses import is_dataclass

import pydantic_core


def to_json(value: object) -> str:
    """One line of ASCII, with the keys that the model writes."""
    try:
        text = pydantic_core.to_json(value, by_alias=True, inf_nan_mode="null", ensure_ascii=True)
    except ValueError:  # JSON may nest deeper than Pydantic goes, or hold half a surrogate pair.
        plain = vars(value) if is_dataclass(value) else value
        return json.dumps(plain, separators=(",", ":"), default=pydantic_core.to_jsonable_python)
    return text.decode()
