"""Turns a value into the JSON data that a model would write for it."""

from collections.abc import Collection, Mapping
from typing import Any

from pydantic import AliasChoices, AliasPath, RootModel
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python


def as_written(value: object) -> Any:
    """Return plain data, in which each field has the key that validation reads."""
    return _with_validation_keys(value, to_jsonable_python(value, by_alias=True, round_trip=True))


def _with_validation_keys(value: Any, data: Any) -> Any:
    """Rename the keys in `data`, which is `value` serialised."""
    if isinstance(value, RootModel):
        return _with_validation_keys(value.root, data)
    if isinstance(data, dict) and (fields := getattr(type(value), "__pydantic_fields__", None)):
        config = getattr(value, "model_config", None) or getattr(value, "__pydantic_config__", {})
        by_alias = config.get("validate_by_alias", True)
        names = {field.serialization_alias or name: name for name, field in fields.items()}
        renamed = {}
        for key, member in data.items():
            if (name := names.get(key)) is None:
                renamed[key] = member
            else:
                read_as = (by_alias and _validation_key(fields[name])) or name
                renamed[read_as] = _with_validation_keys(getattr(value, name, None), member)
        return renamed
    if not isinstance(data, dict | list):
        return data
    if hasattr(value, "__dataclass_fields__") and isinstance(data, dict):
        return {key: _with_validation_keys(getattr(value, key, None), data[key]) for key in data}
    if not isinstance(value, Collection) or len(value) != len(data):
        return data  # A custom serialiser has changed its shape.
    if isinstance(data, list):
        items = list(map(_with_validation_keys, value, data))
        # The order of a set differs between processes, and would change a checkpoint's digests.
        return sorted(items, key=repr) if isinstance(value, set | frozenset) else items
    members = value.values() if isinstance(value, Mapping) else value
    return dict(zip(data, map(_with_validation_keys, members, data.values()), strict=True))


def _validation_key(field: FieldInfo) -> str | None:
    """Return the first alias that is a plain key, as the field's JSON Schema does."""
    alias = field.validation_alias
    for choice in alias.choices if isinstance(alias, AliasChoices) else [alias]:
        match choice:
            case str(key) | AliasPath(path=[str(key)]):
                return key
    return None
