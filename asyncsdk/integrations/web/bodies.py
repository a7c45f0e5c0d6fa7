"""Values as JSON that a browser can parse."""

import json
from dataclasses import is_dataclass

import pydantic_core

from asyncsdk import Result


def to_json(value: object) -> str:
    """Serialise to one line of ASCII. Fields go by their aliases, as the model writes them."""
    if isinstance(value, Result):  # The source is the app's prompt, which a visitor need not see.
        value = {name: field for name, field in vars(value).items() if name != "source"}
    try:
        text = pydantic_core.to_json(value, by_alias=True, inf_nan_mode="null", ensure_ascii=True)
    except ValueError:  # JSON may nest deeper than Pydantic goes, or hold half a surrogate pair.
        plain = vars(value) if is_dataclass(value) else value
        return json.dumps(plain, separators=(",", ":"), default=pydantic_core.to_jsonable_python)
    return text.decode()
