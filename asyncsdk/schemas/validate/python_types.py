"""`TypeValidator`: validates JSON text as a Python type.

It differs from Pydantic's own validator in four ways:

- A pattern that would go to Python's `re` is matched under a time limit.
- Every member of an `Enum` or `Literal` can be read back from its JSON.
- A field that has only an `AliasPath` is accepted under its name.
- It can tell which texts are too costly to try.
"""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from enum import Enum
from functools import cached_property, partial
from typing import Any

from pydantic_core import (
    PydanticKnownError,
    PydanticSerializationError,
    SchemaValidator,
    ValidationError,
    core_schema,
    from_json,
    to_jsonable_python,
)

from asyncsdk.schemas import limits
from asyncsdk.schemas.json.validators import comparable
from asyncsdk.schemas.regex import pattern_occurs, text_with_flags
from asyncsdk.schemas.validate import unions
from asyncsdk.schemas.validate.core_schemas import (
    VALIDATORS,
    CoreSchema,
    Definitions,
    alias_keys,
    definitions_in,
    rewritten,
    standalone,
    unwrapped,
    walk,
    without_ref,
)

_JSON_SCALARS = (str, int, float, bool, type(None))


class TypeValidator:
    def __init__(self, schema: CoreSchema, config: Any = None, existing: Any = None) -> None:
        """An `existing` validator is reused, unless the schema has to be changed."""
        self.validate = _validation_function(schema, config, existing)
        """Takes JSON text. Returns the value, or raises Pydantic's `ValidationError`."""
        self.has_nested_unions = unions.has_nested_unions(schema)
        """Whether a text must be checked with `within_step_limit` first."""
        self._schema = schema
        self._config = config
        self._choice_validators: dict[int, Callable[[str], Any]] = {}

    def within_step_limit(self, text: str) -> "TypeValidator | None":
        """Return a validator that takes no more steps on this text than the limit allows."""
        try:
            value = from_json(text)
        except (ValueError, TypeError):  # `validate` will say why it is not JSON.
            return self
        if not self._is_too_costly(value):
            return self
        tagged = self._with_discriminators
        if tagged is None or tagged._is_too_costly(value):
            return None
        return tagged

    def _is_too_costly(self, value: Any) -> bool:
        return unions.takes_too_many_steps(self._schema, value, self._accepts)

    @cached_property
    def _with_discriminators(self) -> "TypeValidator | None":
        """The same type with faster unions. It is a second choice, as its errors differ."""
        if any(node.get("custom_init") for node in walk(self._schema)):
            return None  # A model's own `__init__` runs the validator of its class.
        definitions = definitions_in(self._schema)
        schema = rewritten(
            self._schema, self._config, lambda node, _: unions.with_discriminator(node, definitions)
        )
        validator = _without_class_validators(schema, self._config)
        return TypeValidator(schema, self._config, validator)

    def _accepts(self, choice: CoreSchema, value: Any) -> bool:
        """Whether one choice of a union accepts plain data."""
        if id(choice) not in self._choice_validators:
            schema = standalone(choice, self._schema)
            self._choice_validators[id(choice)] = _validation_function(schema, self._config, None)
        try:
            self._choice_validators[id(choice)](json.dumps(value))
        except ValidationError:
            return False
        return True


def _validation_function(schema: CoreSchema, config: Any, existing: Any) -> Callable[[str], Any]:
    definitions = definitions_in(schema)

    def mend(node: CoreSchema, config: Any) -> CoreSchema:
        node = _with_timed_pattern(node, config)
        # Members that have no JSON form are left to a validator of the user's.
        with suppress(PydanticSerializationError):
            node = _with_readable_members(node, definitions)
        return node

    nodes = list(walk(schema))
    if uses_python_re(schema, config) or any(mend(node, config) is not node for node in nodes):
        schema = rewritten(schema, config, mend)
        existing = _without_class_validators(schema, config)
    validate: Callable[..., Any] = (existing or SchemaValidator(schema, config)).validate_json
    if any(map(_has_only_alias_paths, nodes)):
        # The JSON Schema shows such a field under its name, so the model writes that.
        return partial(validate, by_name=True)
    return validate


def _without_class_validators(schema: CoreSchema, config: Any) -> SchemaValidator:
    """Build a validator in which a change to a model's schema takes effect."""
    # By default each model keeps the validator of its class. No public argument turns that off.
    return SchemaValidator(schema, config, _use_prebuilt=False)


def _has_only_alias_paths(field: CoreSchema) -> bool:
    """Whether all of a field's aliases are `AliasPath`s, and none is a plain key."""
    return isinstance(field.get("validation_alias"), list) and not alias_keys(field)


def uses_python_re(schema: CoreSchema, config: Any = None) -> bool:
    """Whether validation runs Python's `re`, which has no time limit and holds the GIL."""
    return any(
        isinstance(node.get("pattern"), re.Pattern) or node.get("regex_engine") == "python-re"
        for node in walk([schema, config])
    )


def _with_timed_pattern(schema: CoreSchema, config: Any) -> CoreSchema:
    """Replace a string schema that uses Python's `re`. Return any other schema as it is."""
    if schema.get("type") != "str" or (given := schema.get("pattern")) is None:
        return schema
    if isinstance(given, re.Pattern):
        pattern, shown = text_with_flags(given), given.pattern
    elif schema.get("regex_engine", (config or {}).get("regex_engine")) == "python-re":
        pattern = shown = given
    else:
        return schema

    def match(text: str) -> str:
        if not pattern_occurs(pattern, text):
            raise PydanticKnownError("string_pattern_mismatch", {"pattern": shown})
        return text

    # Pydantic matches after it strips and measures a string, but before it changes the case.
    last: Any = without_ref(schema)
    del last["pattern"]
    first = last | {"to_lower": False, "to_upper": False}
    steps = [first, core_schema.no_info_plain_validator_function(match), last]
    return core_schema.chain_schema(steps, ref=schema.get("ref"))


def _with_readable_members(schema: CoreSchema, definitions: Definitions) -> CoreSchema:
    """Replace a schema that refuses the JSON of its own members. Return any other as it is.

    `Literal[Pet.CAT]` is shown to the model as `"cat"`, which Pydantic finds unequal to `Pet.CAT`.
    The same goes for members whose values are dates or tuples, and numbers that are a dict's keys.
    """
    match schema.get("type"):
        case "literal" | "enum" if _refuses_a_member(schema):
            return _looking_up(_members(schema), _as_value, schema)
        case str() if "keys_schema" in schema:
            keys = unwrapped(schema["keys_schema"], definitions, VALIDATORS)
            if _refuses_a_key(keys):
                readable = _looking_up(_members(keys), _as_key, schema["keys_schema"])
                return {**schema, "keys_schema": readable}
        case "tagged-union":
            tags = {_as_value(tag): choice for tag, choice in schema["choices"].items()}
            if tags.keys() - schema["choices"].keys():
                return {**schema, "choices": tags | schema["choices"]}
    return schema


def _members(schema: CoreSchema) -> list[Any]:
    return list(schema.get("expected") or schema.get("members", ()))


def _as_value(member: object) -> Any:
    """Return what the model writes for a member, in a form that can be a key of a dict."""
    return comparable(to_jsonable_python(member))


def _as_key(member: object) -> str:
    """Return what the model writes for a member that is the key of an object."""
    value = to_jsonable_python(member)
    return value if isinstance(value, str) else json.dumps(value)


def _refuses_a_member(schema: CoreSchema) -> bool:
    is_enum = schema["type"] == "enum"
    doubtful = [
        to_jsonable_python(member)
        for member in _members(schema)
        if type(member.value if is_enum else member) not in _JSON_SCALARS
    ]
    return bool(doubtful) and _refuses({"type": "list", "items_schema": schema}, doubtful)


def _refuses_a_key(schema: CoreSchema) -> bool:
    keys = dict.fromkeys(map(_as_key, _members(schema)))
    return bool(keys) and _refuses({"type": "dict", "keys_schema": schema}, keys)


def _refuses(schema: CoreSchema, data: object) -> bool:
    limits.check_time()
    try:
        SchemaValidator(schema).validate_json(json.dumps(data))
    except ValidationError:
        return True
    return False


def _looking_up(members: list[Any], spell: Callable[[Any], Any], schema: CoreSchema) -> CoreSchema:
    """Wrap a schema, so that it is given the member that its input spells."""
    # Where two are spelled alike, as in `Literal[Pet.CAT, "cat"]`, the plain one is meant.
    plain_last = sorted(members, key=lambda member: not isinstance(member, Enum))
    by_spelling = {spell(member): member for member in plain_last}

    def look_up(value: Any) -> Any:
        try:
            return by_spelling.get(comparable(value), value)
        except TypeError:  # The user's own validator has made something that has no hash.
            return value

    inner: Any = without_ref(schema)
    return core_schema.no_info_before_validator_function(look_up, inner, ref=schema.get("ref"))
