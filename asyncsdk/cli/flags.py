"""The flags that several commands share, in groups."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Option


def flag(text: str, metavar: str, *names: str, **rules: Any) -> Any:
    """A flag that takes a value."""
    return Option(*names, help=text, metavar=metavar, **rules)


Backend = Annotated[
    str | None, flag("auto, llguidance, xgrammar, outlines or lm-format-enforcer.", "NAME")
]


@dataclass(frozen=True)
class Model:
    """What answers."""

    model: Annotated[
        str | None, flag("A hub id or a folder.", "NAME", "--model", "-m", envvar="ASYNCSDK_MODEL")
    ] = None
    engine: Annotated[
        list[str] | None,
        flag(
            "An engine argument, such as max_model_len=2048. Repeatable.",
            "NAME=VALUE",
            "--engine",
            "-e",
        ),
    ] = None
    url: Annotated[
        str | None, flag("Use the vLLM server at this address, which ends in /v1.", "URL", "--url")
    ] = None
    api_key: Annotated[
        str | None,
        flag("The key for --url.", "KEY", envvar="ASYNCSDK_API_KEY"),
    ] = None


@dataclass(frozen=True)
class Constraint:
    """What an answer must look like."""

    schema: Annotated[
        str | None, flag("A JSON Schema file, or a type as module:Class.", "FILE|MODULE:CLASS")
    ] = None
    regex: Annotated[str | None, flag("The output matches this.", "PATTERN")] = None
    choice: Annotated[
        list[str] | None, flag("One of the allowed outputs. Repeat for each.", "TEXT")
    ] = None
    grammar: Annotated[Path | None, flag("A Lark or GBNF grammar.", "FILE")] = None


@dataclass(frozen=True)
class Request:
    """The options of each request."""

    backend: Backend = None
    max_tokens: Annotated[int | None, flag("The most tokens in an answer.", "N")] = None
    temperature: Annotated[float | None, flag("0 takes the likeliest token.", "T")] = None
    system: Annotated[str | None, flag("A system message.", "TEXT")] = None
    raw: Annotated[
        bool, Option("--raw", help="Send the prompt as it is, with no chat template.")
    ] = False
    lora: Annotated[str | None, flag("A LoRA adapter: a folder or a hub id.", "PATH")] = None
    option: Annotated[
        list[str] | None,
        flag(
            "Any other option of a request, such as seed=7 or stop='\"\\n\"'. Repeatable.",
            "NAME=VALUE",
            "--option",
            "-O",
        ),
    ] = None


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of each dataclass parameter in its place. It has no groups itself."""
    groups: dict[str, Any] = {}
    spread: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        members = [parameter]
        if is_dataclass(parameter.annotation):
            groups[name] = parameter.annotation
            members = list(inspect.signature(groups[name]).parameters.values())
        spread += [it.replace(kind=it.KEYWORD_ONLY) for it in members]

    @wraps(command)
    def gathered(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(*map(values.pop, inspect.signature(group).parameters))
        command(**values)

    gathered.__signature__ = inspect.Signature(spread)  # type: ignore[attr-defined]
    gathered.__annotations__ = {it.name: it.annotation for it in spread}
    return gathered
