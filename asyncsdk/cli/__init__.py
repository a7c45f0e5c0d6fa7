"""The `asyncsdk` command.

Each of the `commands` declares its `flags`, which `arguments`, `schemas` and `templates` turn into
what the client takes. `tables` reads rows, `outputs` writes them, and `review` handles the answers
that people give.
"""

import io
import sys
from typing import Annotated

import typer

from asyncsdk import AsyncSDKError, __version__
from asyncsdk.cli.commands.batch import batch
from asyncsdk.cli.commands.bench import bench
from asyncsdk.cli.commands.evaluate import evaluate
from asyncsdk.cli.commands.explain import explain
from asyncsdk.cli.commands.generate import generate
from asyncsdk.cli.commands.tune import tune
from asyncsdk.cli.flags import Command
from asyncsdk.cli.reporting import ExitCode, exit_code, print_notice

app = typer.Typer(
    help="Typed, streaming, structured generation on vLLM.",
    epilog="Exit codes: 0 done; 1 a request or some rows failed; 2 bad usage or input; "
    "3 the engine or server failed; 130 interrupted.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _print_version(requested: bool) -> None:
    if requested:
        print(f"asyncsdk {__version__}")
        raise typer.Exit


@app.callback()
def _global_flags(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Declare the flags that come before a command."""


app.command(cls=Command)(generate)
app.command(cls=Command)(batch)
app.command("eval", cls=Command)(evaluate)
app.command(cls=Command)(tune)
app.command(cls=Command)(explain)
app.command(cls=Command)(bench)


@app.command(
    "serve",
    add_help_option=False,
    context_settings={"allow_extra_args": True, "ignore_unknown_options": True},
)
def _serve(context: typer.Context) -> None:
    """Run vLLM's OpenAI-compatible server, with this SDK's guided decoding."""
    from asyncsdk.server.command import serve  # Importing its package may import PyTorch.

    serve(context.args)


def main(argv: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # Results are data, whatever the locale.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        app(argv, prog_name="asyncsdk")
    except (AsyncSDKError, OSError) as error:  # A `TimeoutError` is an `OSError`.
        print_notice("\n".join([f"Error: {error}", *getattr(error, "__notes__", ())]))
        sys.exit(exit_code(error))
    except KeyboardInterrupt:
        sys.exit(ExitCode.INTERRUPTED)
