"""Reads a model's format as an engine would, without loading its weights."""

import os
from typing import Any

from asyncsdk.engines.args import EngineArgs
from asyncsdk.engines.embedded import installation
from asyncsdk.engines.processes import environment, isolation, torch_addons
from asyncsdk.errors import ConfigError
from asyncsdk.formats.model import ModelFormat

_TOKENIZER_ARGUMENTS = {
    *("model", "revision", "code_revision", "trust_remote_code"),
    *("tokenizer", "tokenizer_mode", "tokenizer_revision"),
}


async def format_of(args: EngineArgs) -> ModelFormat:
    """This imports vLLM and downloads the tokenizer, and blocks meanwhile."""
    installation.require_vllm()
    with (
        isolation.restoring_environment(),
        isolation.quiet_logging(),
        isolation.without_hub_progress_bars(),
    ):
        os.environ.update(environment.variables(args))
        torch_addons.hide_broken()
        from asyncsdk.engines.embedded import vllm_api
        from asyncsdk.engines.embedded.prompts import Prompts

        vllm_api.hide_from_model_inspection()
        arguments: dict[str, Any] = args.model_dump(include=_TOKENIZER_ARGUMENTS, exclude_none=True)
        try:
            return await Prompts(vllm_api.renderer_for(arguments), args.reasoning_parser).format({})
        except Exception as error:
            raise ConfigError(f"The model {args.model!r} cannot be read: {error}") from error
