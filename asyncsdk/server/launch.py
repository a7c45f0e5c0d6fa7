"""Starts vLLM's server from command-line flags, with the embedded engine's defaults."""

import os
from argparse import BooleanOptionalAction, Namespace
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from types import SimpleNamespace
from typing import Any, get_args

from fastapi import FastAPI
from vllm import envs

# The two functions move between vLLM's releases, but this module imports them in each.
from vllm.entrypoints.cli.serve import ServeSubcommand, make_arg_parser, validate_parsed_serve_args
from vllm.entrypoints.launchers.api_server.app_state import init_app_state
from vllm.entrypoints.launchers.api_server.entry import build_async_engine_client
from vllm.entrypoints.launchers.app import build_app
from vllm.logger import configure_logging_from_args
from vllm.utils.argparse_utils import FlexibleArgumentParser

from asyncsdk.engines import settings
from asyncsdk.engines.args import EngineArgs, backend_name
from asyncsdk.engines.processes import environment
from asyncsdk.engines.processes.parent import use_child_main
from asyncsdk.engines.vllm_api import (
    ENGINE_FIELDS,
    hide_from_model_inspection,
    on_cpu,
    unsuited_defaults,
)
from asyncsdk.errors import ConfigError
from asyncsdk.server.extension import Extension
from asyncsdk.server.fields import read_schema
from asyncsdk.support import vllm_versions
from asyncsdk.types import BackendName

_HOST, _PORT = "127.0.0.1", 8000


def run(flags: Sequence[str]) -> None:
    """Serve until a signal says to stop."""
    ServeSubcommand.cmd(_set_up(flags, None))


@asynccontextmanager
async def running_app(flags: Sequence[str], base: EngineArgs) -> AsyncIterator[FastAPI]:
    """Start the engine and yield the application, for an outer HTTP server such as Ray Serve."""
    vllm_versions.warn_if_untested()
    args = _set_up(flags, base)
    if (args.host, args.port, args.uds, args.ssl_certfile) != (_HOST, _PORT, None, None):
        raise ConfigError("The address and TLS are the hosting server's: set them there.")
    async with build_async_engine_client(args) as engine:
        tasks = await engine.get_supported_tasks()
        app = build_app(args, tasks, engine.model_config)
        await init_app_state(engine, app.state, args, tasks)
        app.state.server = SimpleNamespace()  # vLLM tells it to exit when the engine dies.
        yield app


def configured(flags: Sequence[str], base: EngineArgs | None) -> tuple[Namespace, dict[str, str]]:
    """Return vLLM's arguments and the environment variables to set. Flags override `base`."""
    parser = _parser()
    flags = ["serve", *([base.model] if base else []), *flags]
    args = parser.parse_args(flags)
    _check(args)
    # To find the flags that were given, parse again over `None`s, which suppress the defaults.
    probe = parser.parse_args(flags, Namespace(**dict.fromkeys(ENGINE_FIELDS)))
    given = {name: value for name in ENGINE_FIELDS if (value := getattr(probe, name)) is not None}
    engine = _engine_args(args, given, base)

    arguments = settings.vllm_arguments(engine, on_cpu=on_cpu(), known=ENGINE_FIELDS)
    if engine.gpu_memory_utilization is None:
        arguments.pop("gpu_memory_utilization", None)  # A server has no host to leave room for.
    vars(args).update(arguments)
    args.drafts_optional = settings.drafts_are_optional(engine, arguments)
    args.guided_decoding_backend = engine.backend
    if args.default_schema is not None:
        args.default_schema = read_schema(args.default_schema)
    args.middleware = [*args.middleware, f"{Extension.__module__}.{Extension.__name__}"]

    variables = environment.variables(engine)
    variables.pop("VLLM_LOGGING_LEVEL", None)  # A server logs at vLLM's usual level.
    return args, variables | (environment.cpu_variables(engine) if on_cpu() else {})


def _set_up(flags: Sequence[str], base: EngineArgs | None) -> Namespace:
    args, variables = configured(flags, base)
    os.environ.update(variables)
    use_child_main()
    hide_from_model_inspection()
    configure_logging_from_args(args)
    try:
        validate_parsed_serve_args(args)
    except (TypeError, ValueError) as error:
        raise ConfigError(str(error)) from error
    arguments = {name: value for name, value in vars(args).items() if name in ENGINE_FIELDS}
    vars(args).update(unsuited_defaults(arguments, drafts_optional=args.drafts_optional))
    return args


def _parser() -> Any:
    parser = FlexibleArgumentParser(
        prog="asyncsdk serve",
        usage="asyncsdk serve MODEL [options]",
        description="vLLM's OpenAI-compatible server, with asyncsdk's guided decoding.",
        epilog="Every flag of `vllm serve` is taken too: `--help=all` lists them.",
    )
    # vLLM's reading of `--config` and `--model` depends on this word coming first.
    parser.add_argument("subparser", choices=["serve"], help="==SUPPRESS==")
    parser.add_argument(
        "--guided-decoding-backend",
        type=backend_name,
        choices=["auto", *get_args(BackendName)],
        help="The backend for requests that name none.",
    )
    parser.add_argument(
        "--default-schema", metavar="FILE", help="A JSON Schema for requests that bring no format."
    )
    parser.add_argument(
        "--drafts", action=BooleanOptionalAction, help="Guess tokens ahead from schema and prompt."
    )
    make_arg_parser(parser)
    parser.set_defaults(host=_HOST, port=_PORT)
    return parser


def _check(args: Namespace) -> None:
    if args.grpc or envs.VLLM_USE_RUST_FRONTEND:
        raise ConfigError("Guided decoding needs vLLM's Python HTTP server, not gRPC or Rust.")
    if args.tool_server:
        raise ConfigError("`--tool-server` bypasses the hook: it needs vLLM's own server.")
    if args.scheduler_cls is not None:
        raise ConfigError("`--scheduler-cls` is taken: guided decoding is installed through it.")
    if args.structured_outputs_config.backend != "auto":
        raise ConfigError("Choose the backend with `--guided-decoding-backend`.")


def _engine_args(args: Namespace, given: dict[str, Any], base: EngineArgs | None) -> EngineArgs:
    if args.model_tag is not None:
        given["model"] = args.model_tag
    if "model" not in given:
        raise ConfigError("Name a model: `asyncsdk serve MODEL`.")
    ours = {"backend": args.guided_decoding_backend, "drafts": args.drafts}
    given |= {name: value for name, value in ours.items() if value is not None}
    if base and base.hook is False:
        raise ConfigError("This server is vLLM's with the hook. For hook=False, run vLLM's own.")
    base = base or EngineArgs(given["model"], disable_log_stats=False)
    extra = {name: given.pop(name) for name in list(given) if name not in EngineArgs.model_fields}
    # vLLM has checked these values, and it takes a few that `EngineArgs` does not.
    return base.model_copy(update={**given, "extra": base.extra | extra})
