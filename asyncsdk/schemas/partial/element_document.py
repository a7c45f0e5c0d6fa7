"""Checks one element of a list against the JSON Schema of the whole value."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from jsonschema import ValidationError

from asyncsdk.schemas.json import Document


class ElementDocument(Document):
    """A view of a document that validates the element at one index of the list at `path`.

    It puts the element in an otherwise empty value, and keeps only the errors about the element.
    """

    def __init__(self, whole: Document, path: tuple[str, ...], index: int) -> None:
        vars(self).update(vars(whole))
        self._path = path
        self._index = index

    def errors(self, instance: Any) -> Iterator[ValidationError]:
        skeleton: Any = [*[None] * self._index, instance]
        for key in self._path:
            skeleton = {key: skeleton}
        for error in super().errors(skeleton):
            if error.schema_path[0] not in ("then", "else"):  # These depend on other fields.
                yield from self._element_errors(error)

    def _element_errors(self, error: ValidationError) -> list[ValidationError]:
        """Return the parts of an error that concern the element, with paths relative to it."""
        element_path, path = [*self._path, self._index], list(error.absolute_path)
        if path[: len(element_path)] == element_path:
            details: dict[str, Any] = {"validator": error.validator, "context": error.context}
            return [ValidationError(error.message, path=path[len(element_path) :], **details)]
        errors: list[ValidationError] = []
        for _, group in groupby(error.context or (), lambda cause: cause.relative_schema_path[0]):
            branch = list(group)
            found = [inner for cause in branch for inner in self._element_errors(cause)]
            wrong_type = any(cause.validator == "type" and not cause.path for cause in branch)
            if not found and not wrong_type:
                return []  # One branch of a union accepts the element.
            errors += found
        return errors
