"""Shows and checks prompts with no model, through a client whose engine is scripted."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from asyncsdk import BlockingClient, Options
from asyncsdk.cli.templates import RowPrompt
from asyncsdk.testing import ScriptedEngine


@contextmanager
def previews(schema: object, options: Options) -> Iterator[Callable[[RowPrompt], str]]:
    """Yield a function that gives a prompt's whole text, apart from the model's chat template."""
    # The command has already printed what there is to say about the options.
    with BlockingClient(ScriptedEngine()) as client, warnings.catch_warnings(action="ignore"):
        yield lambda prompt: client.render(prompt, schema=schema, **options).text


def check_examples_and_labels(schema: object, options: Options) -> None:
    """Raise now what would fail every row once the model has loaded."""
    if options.get("examples") or options.get("evidence"):
        with previews(schema, options) as preview:
            preview("Any text")
