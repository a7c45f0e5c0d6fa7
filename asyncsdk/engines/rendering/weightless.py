"""Reads a model's format and renders its prompts as an engine would, but with no weights."""

import os
from typing import TYPE_CHECKING, Any

from asyncsdk.engines.args import EngineArgs
from asyncsdk.engines.processes import environment, isolation, torch_addons
from asyncsdk.errors import ConfigError
from asyncsdk.formats.model import ModelFormat
from asyncsdk.support import vllm_versions

if TYPE_CHECKING:
    from asyncsdk.engines.rendering.prompts import Prompts

_TOKENIZER_ARGUMENTS = {
    *("model", "revision", "code_revision", "trust_remote_code", "max_model_len"),
    *("tokenizer", "tokenizer_mode", "tokenizer_revision"),
}


async def format_of(args: EngineArgs) -> ModelFormat:
    return await (await prompts_of(args)).format({})


async def prompts_of(args: EngineArgs) -> "Prompts":
    """This imports vLLM and downloads the tokenizer, and blocks meanwhile."""
    vllm_versions.require_vllm()
    with (
        isolation.restoring_environment(),
        isolation.quiet_logging(),
        isolation.without_hub_progress_bars(),
    ):
        os.environ.update(environment.variables(args))
        torch_addons.hide_broken()
        from asyncsdk.engines import vllm_api
        from asyncsdk.engines.rendering.prompts import Prompts

        vllm_api.hide_from_model_inspection()
        arguments: dict[str, Any] = args.model_dump(include=_TOKENIZER_ARGUMENTS, exclude_none=True)
        try:
            prompts = Prompts(vllm_api.renderer_for(arguments), args.reasoning_parser)
            await prompts.format({})
        except Exception as error:
            raise ConfigError(f"The model {args.model!r} cannot be read: {error}") from error
        return prompts
