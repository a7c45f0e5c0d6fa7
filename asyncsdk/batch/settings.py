"""The settings of a run, which `map` and `chain` take beside the options of each request."""

import os
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, InstanceOf, ValidationError

from asyncsdk.support.checks import config_error, reject_unknown
from asyncsdk.types import Options

DEFAULT_CONCURRENCY = 64
DEFAULT_LOOKAHEAD = 4096

# With a length limit, a plain `str` field would refuse a file name that is not valid UTF-8.
_Path = Annotated[InstanceOf[str], Field(min_length=1)] | InstanceOf[os.PathLike[str]]


class BatchOptions(Options, total=False):
    """Keyword options of `map` and `chain`: those of `generate`, and the fields of `Settings`."""

    concurrency: int
    lookahead: int
    ordered: bool
    on_error: Literal["continue", "raise"]
    checkpoint: str | os.PathLike[str] | None
    progress: bool | None


class ExtractOptions(Options, total=False):
    """Keyword options of `extract`."""

    piece_size: int
    second_look: bool | None
    concurrency: int
    checkpoint: str | os.PathLike[str] | None
    progress: bool | None


class Settings(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, defer_build=True)

    concurrency: Annotated[int, Field(ge=1)] = DEFAULT_CONCURRENCY
    lookahead: Annotated[int, Field(ge=1)] = DEFAULT_LOOKAHEAD
    ordered: bool = True
    on_error: Literal["continue", "raise"] = "continue"
    checkpoint: _Path | None = None
    progress: bool | None = None


def split_options(
    given: Mapping[str, Any], *, max_concurrency: int
) -> tuple[Settings, dict[str, Any]]:
    """Return the run's checked settings, and the remaining options, which are for its requests."""
    reject_unknown(given, BatchOptions.__annotations__, "option")
    try:
        settings = Settings(**given)  # It ignores the names that are not its fields.
    except ValidationError as error:
        raise config_error(error, "option") from None
    options = {name: value for name, value in given.items() if name not in Settings.model_fields}
    concurrency = min(settings.concurrency, max_concurrency)
    return settings.model_copy(update={"concurrency": concurrency}), options
