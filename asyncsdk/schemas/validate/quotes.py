"""Checks that each quote in a value comes from the source."""

from asyncsdk.schemas.json import Fitting, Shape
from asyncsdk.schemas.source import Source
from asyncsdk.schemas.validate.outputs import invalid_output, load_json, within_limits
from asyncsdk.types.paths import Path


def check_quotes(shape: Shape, text: str, source: str, path: Path = ()) -> None:
    """Raise `InvalidOutputError` if JSON text has a quote that the source does not hold."""
    fitting = Fitting(Source(source).holds)
    with within_limits():
        errors = [
            {
                "type": "quote",
                "loc": part.path,
                "msg": f"{quote!r:.100} is not a stretch of whole words in the text",
            }
            for part in fitting.parts(shape, load_json(text), path)
            for quote in fitting.false_quotes(part)
        ]
    if errors:
        raise invalid_output(errors)
