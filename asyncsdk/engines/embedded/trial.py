"""Finds out whether the hook works on this vLLM."""

import re

from asyncsdk.decoding import wire
from asyncsdk.engines.base import Engine, Request, Summary, new_request_id
from asyncsdk.engines.embedded import settings
from asyncsdk.errors import (
    EngineDeadError,
    EngineError,
    EngineStartError,
    RequestError,
    SchemaError,
)
from asyncsdk.options import Options
from asyncsdk.prompts import build_prompt
from asyncsdk.result import Delta

# In a child's traceback: the hook being imported or installed, as opposed to a model being loaded.
_HOOK_FRAME = re.compile(r'decoding/hook/(scheduler\.py|\w+\.py", line \d+, in <module>)')


class HookError(Exception):
    """The engine has started, but the hook is not at work in it."""


async def try_hook(engine: Engine) -> None:
    """Without the hook, each constraint would silently stand for "any JSON object"."""
    options: Options = {"raw": True, "max_tokens": 1, "thinking": False, "backend": "auto"}
    request = Request(new_request_id(), build_prompt("Hi", options), wire.TRIAL, options)
    try:
        await engine.stats()
        *deltas, summary = [event async for event in engine.generate(request)]
    except RequestError:  # This model takes no constraints, with the hook or without.
        return
    except (EngineError, SchemaError) as error:
        raise HookError(f"the hook failed its trial: {error}") from error
    text = "".join(delta.text for delta in deltas if isinstance(delta, Delta))
    if text != wire.TRIAL_TEXT or not (isinstance(summary, Summary) and summary.backend):
        raise HookError(f"the hook did not guide its trial, which gave {text!r}")


def may_be_the_hooks_fault(error: EngineStartError) -> bool:
    """On a tested vLLM there has to be a sign of it, or each failed start would be made twice."""
    if isinstance(trial := error.__cause__, HookError):
        killed = isinstance(trial.__cause__, EngineDeadError) and "Traceback" not in error.log
        return not killed
    if _HOOK_FRAME.search(error.log):
        return True
    return not settings.vllm_version().startswith(settings.TESTED_VLLM)
