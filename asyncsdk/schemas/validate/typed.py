"""`TypeValidator`: validates JSON text as a Python type.

It differs from Pydantic's own validator in four ways. Patterns that would go to Python's `re` are
matched under a time limit, every member of an `Enum` or `Literal` can be read, a field that has
only an `AliasPath` is accepted under its name, and it can tell which texts are too costly to try.
"""

import json
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

from pydantic_core import SchemaValidator, ValidationError, from_json

from asyncsdk.schemas.validate.core_schemas import (
    CoreSchema,
    alias_keys,
    definitions_in,
    rewritten,
    walk,
)
from asyncsdk.schemas.validate.members import with_readable_members
from asyncsdk.schemas.validate.patterns import uses_python_re, with_timed_pattern
from asyncsdk.schemas.validate.tags import with_discriminator
from asyncsdk.schemas.validate.unions import has_nested_unions, takes_too_many_steps


class TypeValidator:
    def __init__(self, schema: CoreSchema, config: Any = None, existing: Any = None) -> None:
        """An `existing` validator is reused, unless the schema has to be changed."""
        self.validate = _validation_function(schema, config, existing)
        """Takes JSON text. Returns the value, or raises Pydantic's `ValidationError`."""
        self.has_nested_unions = has_nested_unions(schema)
        """Whether a text must be checked with `within_step_limit` first."""
        self._schema = schema
        self._config = config
        self._choices: dict[int, Callable[[str], Any]] = {}

    def within_step_limit(self, text: str) -> "TypeValidator | None":
        """Return a validator that takes no more steps on this text than the limit allows."""
        try:
            value = from_json(text)
        except (ValueError, TypeError):  # `validate` will say why it is not JSON.
            return self
        if not self._is_too_costly(value):
            return self
        tagged = self._with_discriminators
        return tagged if tagged and not tagged._is_too_costly(value) else None

    def _is_too_costly(self, value: Any) -> bool:
        return takes_too_many_steps(self._schema, value, self._accepts)

    @cached_property
    def _with_discriminators(self) -> "TypeValidator | None":
        """The same type with faster unions. It is a second choice, as its errors differ."""
        if any(part.get("custom_init") for part in walk(self._schema)):
            return None  # A model's own `__init__` runs the validator of its class.
        definitions = definitions_in(self._schema)
        schema = rewritten(
            self._schema, self._config, lambda part, _: with_discriminator(part, definitions)
        )
        validator = _without_class_validators(schema, self._config)
        return None if validator is None else TypeValidator(schema, self._config, validator)

    def _accepts(self, choice: CoreSchema, value: Any) -> bool:
        if id(choice) not in self._choices:
            definitions = self._schema.get("definitions", [])
            schema = {"type": "definitions", "schema": choice, "definitions": definitions}
            self._choices[id(choice)] = _validation_function(schema, self._config, None)
        try:
            self._choices[id(choice)](json.dumps(value))
        except ValidationError:
            return False
        return True


def _validation_function(schema: CoreSchema, config: Any, existing: Any) -> Callable[[str], Any]:
    definitions = definitions_in(schema)

    def replace(part: CoreSchema, config: Any) -> CoreSchema:
        return with_readable_members(with_timed_pattern(part, config), definitions)

    parts = list(walk(schema))
    if uses_python_re(schema, config) or any(replace(part, config) is not part for part in parts):
        schema = rewritten(schema, config, replace)
        existing = _without_class_validators(schema, config)
    validate: Callable[..., Any] = (existing or SchemaValidator(schema, config)).validate_json
    # The JSON Schema shows a field with an `AliasPath` under its name, so the model writes that.
    return partial(validate, by_name=True) if any(map(_has_only_alias_paths, parts)) else validate


def _without_class_validators(schema: CoreSchema, config: Any) -> SchemaValidator | None:
    """By default, each model in a schema keeps the validator of its class, ignoring any change."""
    try:
        return SchemaValidator(schema, config, _use_prebuilt=False)
    except TypeError:  # Pydantic 2.12 has no such argument.
        return None


def _has_only_alias_paths(field: CoreSchema) -> bool:
    """Whether all of a field's aliases are `AliasPath`s, and none is a plain key."""
    alias = field.get("validation_alias")
    return isinstance(alias, list) and not alias_keys(alias)
