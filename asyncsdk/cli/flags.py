"""The flags that several commands share, in groups."""

import inspect
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Option
from typer.core import TyperCommand

from asyncsdk.cli.reporting import print_notice

DEFAULT_NEAREST = 4


def flag(help_text: str, metavar: str, *names: str, **settings: Any) -> Any:
    """Declare a flag that takes a value."""
    return Option(*names, help=help_text, metavar=metavar, **settings)


BackendFlag = Annotated[
    str | None, flag("auto, llguidance, xgrammar, outlines or lm-format-enforcer.", "NAME")
]
EngineFlag = Annotated[
    list[str] | None,
    flag(
        "An engine argument, such as max_model_len=2048. Repeatable.",
        "NAME=VALUE",
        "--engine",
        "-e",
    ),
]
ConcurrencyFlag = Annotated[int, flag("Requests at once.", "N", min=1)]
ProgressFlag = Annotated[
    bool | None, Option(help="Show a progress bar. Default: only in a terminal.")
]


@dataclass(frozen=True)
class PromptFlags:
    """The template that makes a row's prompt."""

    prompt: Annotated[
        str | None, flag("The prompt, as a Jinja template.", "TEMPLATE", "--prompt", "-p")
    ] = None
    prompt_file: Annotated[Path | None, flag("A file that holds that template.", "FILE")] = None
    image_column: Annotated[
        str | None, flag("A column of image paths, relative to the table's folder.", "COLUMN")
    ] = None


@dataclass(frozen=True)
class InputFlags:
    """How to read the input, where detection gets it wrong."""

    encoding: Annotated[str | None, flag("The input's encoding. Default: detected.", "NAME")] = None
    delimiter: Annotated[str | None, flag("The input's delimiter. Default: detected.", "CHAR")] = (
        None
    )
    header_line: Annotated[
        int | None, flag("The line of the input's header. Default: detected.", "N", min=1)
    ] = None
    sheet: Annotated[
        str | None, flag("The input's sheet. Default: the one that has the columns.", "NAME")
    ] = None
    all_rows: Annotated[
        bool, Option("--all-rows", help="Skip no row as totals, units or empty.")
    ] = False


@dataclass(frozen=True)
class ModelFlags:
    """The model or the server that answers."""

    model: Annotated[
        str | None, flag("A hub id or a folder.", "NAME", "--model", "-m", envvar="ASYNCSDK_MODEL")
    ] = None
    engine: EngineFlag = None
    url: Annotated[
        str | None, flag("Use the vLLM server at this address, which ends in /v1.", "URL", "--url")
    ] = None
    api_key: Annotated[
        str | None,
        flag("The key for --url.", "KEY", envvar="ASYNCSDK_API_KEY"),
    ] = None


@dataclass(frozen=True)
class SchemaFlags:
    """The schema of an answer. At most one of these may be given."""

    schema: Annotated[
        str | None, flag("A JSON Schema file, or a type as module:Class.", "FILE|MODULE:CLASS")
    ] = None
    regex: Annotated[str | None, flag("The output matches this.", "PATTERN")] = None
    choice: Annotated[
        list[str] | None, flag("One of the allowed outputs. Repeat for each.", "TEXT")
    ] = None
    grammar: Annotated[Path | None, flag("A Lark or GBNF grammar.", "FILE")] = None


@dataclass(frozen=True)
class RequestFlags:
    """The options of each request."""

    backend: BackendFlag = None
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


@dataclass(frozen=True)
class LabelFlags:
    """Labelled rows to show as examples, and where a labelled row has its answer."""

    examples: Annotated[
        list[Path] | None,
        flag("Labelled rows. Each prompt is shown the nearest. Repeatable.", "FILE"),
    ] = None
    nearest: Annotated[
        int | None, flag(f"How many examples to show. Default: {DEFAULT_NEAREST}.", "N", min=1)
    ] = None
    label: Annotated[
        str | None,
        flag("The column with a labelled row's answer. Default: one for each field.", "COLUMN"),
    ] = None


class Command(TyperCommand):
    """Says so if a flag that takes one value is repeated. As in most commands, the last counts."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for parameter, times in Counter(given).items():
            if times > 1 and not parameter.multiple and not getattr(parameter, "is_flag", False):
                print_notice(f"{parameter.opts[0]} is given {times} times. Only the last is used.")
        return super().parse_args(ctx, args)


def expand_flag_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Replace each dataclass parameter with its fields, since Typer has no groups of flags."""
    groups: dict[str, Any] = {}
    expanded: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        members = [parameter]
        if is_dataclass(parameter.annotation):
            groups[name] = parameter.annotation
            members = list(inspect.signature(groups[name]).parameters.values())
        expanded += [member.replace(kind=member.KEYWORD_ONLY) for member in members]

    @wraps(command)
    def with_groups_rebuilt(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(*map(values.pop, inspect.signature(group).parameters))
        command(**values)

    with_groups_rebuilt.__signature__ = inspect.Signature(expanded)  # type: ignore[attr-defined]
    with_groups_rebuilt.__annotations__ = {
        parameter.name: parameter.annotation for parameter in expanded
    }
    return with_groups_rebuilt
