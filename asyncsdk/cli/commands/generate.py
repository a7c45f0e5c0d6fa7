"""`asyncsdk generate`: streams the answer to one prompt."""

import sys
from pathlib import Path
from typing import Annotated, Any

import anyio
from typer import Argument

from asyncsdk import Client, ConfigError, Image, Stream
from asyncsdk.cli.arguments import client_from, options_from
from asyncsdk.cli.flags import ModelFlags, RequestFlags, SchemaFlags, expand_flag_groups, flag
from asyncsdk.cli.reporting import cut_off
from asyncsdk.cli.schemas import schema_from
from asyncsdk.cli.tables.text import decode


@expand_flag_groups
def generate(
    prompt: Annotated[str, Argument(help="The prompt, or - to read it from standard input.")],
    model_flags: ModelFlags,
    schema_flags: SchemaFlags,
    request_flags: RequestFlags,
    image: Annotated[
        list[Path] | None,
        flag(
            "A picture to show before the prompt. Repeatable.", "FILE", exists=True, dir_okay=False
        ),
    ] = None,
) -> None:
    """Answer one prompt, and stream the answer to standard output.

    \b
    Examples:
      export ASYNCSDK_MODEL=HuggingFaceTB/SmolLM2-360M-Instruct
      asyncsdk generate "Tell me a story."
      asyncsdk generate "Is Porto in Portugal?" --choice yes --choice no
      asyncsdk generate - --schema billing:Invoice < invoice.txt
    """
    schema = schema_from(schema_flags)
    options = options_from(request_flags, schema)
    if options.get("retries"):
        raise ConfigError("`retries` cannot go with `generate`, which streams its answer.")
    client = client_from(model_flags, options)
    if prompt == "-":
        prompt = decode(sys.stdin.buffer.read(), "Standard input")
    parts: list[str | Image] = [*map(Image, image or ()), prompt]
    stream = client.stream(parts if image else prompt, schema=schema, **options)
    anyio.run(_print_answer, client, stream)


async def _print_answer(client: Client, stream: Stream[Any]) -> None:
    async with client, stream:
        last_text = ""
        try:
            async for delta in stream:
                print(delta.reasoning, end="", file=sys.stderr, flush=True)
                print(delta.text, end="", flush=True)
                last_text = delta.text or last_text
        finally:
            if last_text and not last_text.endswith("\n"):
                print(flush=True)
        result = await stream.result()
    if error := cut_off(result):
        raise error
