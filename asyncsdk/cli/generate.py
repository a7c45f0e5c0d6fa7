"""`asyncsdk generate`."""

import sys
from typing import Annotated, Any

import anyio
from typer import Argument

from asyncsdk import Client, ConfigError, Stream
from asyncsdk.cli import flags
from asyncsdk.cli.arguments import client_from, options_from, schema_from
from asyncsdk.cli.encodings import decode
from asyncsdk.cli.reporting import note


@flags.with_groups
def generate(
    prompt: Annotated[str, Argument(help="The prompt, or - to read it from standard input.")],
    model: flags.Model,
    constraint: flags.Constraint,
    request: flags.Request,
) -> None:
    """Answer one prompt, and stream the answer to standard output.

    \b
    Examples:
      export ASYNCSDK_MODEL=HuggingFaceTB/SmolLM2-360M-Instruct
      asyncsdk generate "Tell me a story."
      asyncsdk generate "Is Porto in Portugal?" --choice yes --choice no
      asyncsdk generate - --schema billing:Invoice < invoice.txt
    """
    schema = schema_from(constraint)
    options = options_from(request, schema)
    if options.get("retries"):
        raise ConfigError("`retries` cannot go with `generate`, which streams its answer.")
    client = client_from(model, options)
    if prompt == "-":
        prompt = decode(sys.stdin.buffer.read(), "Standard input")
    anyio.run(_print, client, client.stream(prompt, schema=schema, **options))


async def _print(client: Client, stream: Stream[Any]) -> None:
    async with client, stream:
        written = ""
        try:
            async for delta in stream:
                print(delta.reasoning, end="", file=sys.stderr, flush=True)
                print(delta.text, end="", flush=True)
                written = delta.text or written
        finally:
            if written and not written.endswith("\n"):
                print(flush=True)
        result = await stream.result()
    if result.finish_reason == "length":
        note(f"The answer was cut off after {result.usage.completion_tokens} tokens.")
