"""The flags that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

Model = Annotated[
    str | None,
    Option("--model", "-m", envvar="ASYNCSDK_MODEL", help="A hub id or a folder.", metavar="NAME"),
]
Url = Annotated[
    str | None,
    Option("--url", help="Use the vLLM server at this address, which ends in /v1.", metavar="URL"),
]
ApiKey = Annotated[
    str | None, Option(envvar="ASYNCSDK_API_KEY", help="The key for --url.", metavar="KEY")
]
Engine = Annotated[
    list[str] | None,
    Option(
        "--engine",
        "-e",
        help="An engine argument, such as max_model_len=2048. Repeatable.",
        metavar="NAME=VALUE",
    ),
]
Lora = Annotated[str | None, Option(help="A LoRA adapter: a folder or a hub id.", metavar="PATH")]

Schema = Annotated[
    str | None,
    Option(help="A JSON Schema file, or a type as module:Class.", metavar="FILE|MODULE:CLASS"),
]
Pattern = Annotated[str | None, Option(help="The output matches this.", metavar="PATTERN")]
Choices = Annotated[
    list[str] | None, Option(help="One of the allowed outputs. Repeat for each.", metavar="TEXT")
]
GrammarFile = Annotated[Path | None, Option(help="A Lark or GBNF grammar.", metavar="FILE")]
Backend = Annotated[
    str | None,
    Option(help="auto, llguidance, xgrammar, outlines or lm-format-enforcer.", metavar="NAME"),
]

MaxTokens = Annotated[int | None, Option(help="The most tokens in an answer.", metavar="N")]
Temperature = Annotated[float | None, Option(help="0 takes the likeliest token.", metavar="T")]
System = Annotated[str | None, Option(help="A system message.", metavar="TEXT")]
Raw = Annotated[bool, Option("--raw", help="Send the prompt as it is, with no chat template.")]
Options = Annotated[
    list[str] | None,
    Option(
        "--option",
        "-O",
        help="Any other option of a request, such as seed=7 or stop='\"\\n\"'. Repeatable.",
        metavar="NAME=VALUE",
    ),
]
