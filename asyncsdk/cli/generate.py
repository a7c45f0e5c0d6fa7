"""`asyncsdk generate`."""

import sys
from typing import Annotated

import anyio
from typer import Argument

from asyncsdk import Client, ConfigError, Options
from asyncsdk.cli import flags
from asyncsdk.cli.arguments import client_from, options_from, schema_from
from asyncsdk.cli.encodings import decode
from asyncsdk.cli.reporting import note
from asyncsdk.prompts import build_prompt


def generate(
    prompt: Annotated[str, Argument(help="The prompt, or - to read it from standard input.")],
    model: flags.Model = None,
    schema: flags.Schema = None,
    regex: flags.Pattern = None,
    choice: flags.Choices = None,
    grammar: flags.GrammarFile = None,
    backend: flags.Backend = None,
    max_tokens: flags.MaxTokens = None,
    temperature: flags.Temperature = None,
    system: flags.System = None,
    raw: flags.Raw = False,
    lora: flags.Lora = None,
    option: flags.Options = None,
    engine: flags.Engine = None,
    url: flags.Url = None,
    api_key: flags.ApiKey = None,
) -> None:
    """Answer one prompt, and stream the answer to standard output.

    \b
    Examples:
      export ASYNCSDK_MODEL=HuggingFaceTB/SmolLM2-360M-Instruct
      asyncsdk generate "Tell me a story."
      asyncsdk generate "Is Porto in Portugal?" --choice yes --choice no
      asyncsdk generate - --schema billing:Invoice < invoice.txt
    """
    constraint = schema_from(schema, regex, choice, grammar)
    sampling = {"max_tokens": max_tokens, "temperature": temperature, "system": system}
    options = options_from(option, constraint, lora=lora, raw=raw, backend=backend, **sampling)
    if options.get("retries"):
        raise ConfigError("`retries` cannot go with `generate`, which streams its answer.")
    client = client_from(model, url, api_key, engine, options)
    if prompt == "-":
        prompt = decode(sys.stdin.buffer.read(), "Standard input")
    build_prompt(prompt, options)
    anyio.run(_stream, client, prompt, constraint, options)


async def _stream(client: Client, prompt: str, schema: object, options: Options) -> None:
    async with client, client.stream(prompt, schema=schema, **options) as stream:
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
