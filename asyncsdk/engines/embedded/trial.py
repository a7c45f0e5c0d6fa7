"""Checks that the hook works on this vLLM, and whether a failed start is its fault."""

import re

from asyncsdk.engines.base import Engine
from asyncsdk.errors import (
    ConfigError,
    EngineDeadError,
    EngineError,
    EngineStartError,
    RequestError,
    SchemaError,
)
from asyncsdk.protocol import hook
from asyncsdk.support import vllm_versions
from asyncsdk.types import Delta, Event, Options, Prompt, Request, Spec, Summary

_LACK_OF_MEMORY = re.compile(r"MemoryError|out of memory|(can't|cannot) allocate memory", re.I)
_CHANGED_INTERFACE = re.compile(r": (AttributeError|TypeError): ")


class HookError(Exception):
    """The engine has started, but the hook does not guide its requests."""


async def try_hook(engine: Engine, *, with_drafts: bool = False) -> None:
    """Send a constrained request, and raise `HookError` unless the hook guides it.

    If vLLM bypassed the hook, it would silently take every constraint for "any JSON object".
    """
    try:
        await engine.stats()
        await _try_constraint(engine)
        if with_drafts:
            await _try_drafts(engine)
    except RequestError:  # This model takes no constraints, with the hook or without.
        return
    except (EngineError, SchemaError) as error:
        raise HookError(f"the hook failed its trial: {error}") from error


async def _try_constraint(engine: Engine) -> None:
    deltas, summary = await _generate(engine, hook.TRIAL, max_tokens=1)
    text = "".join(delta.text for delta in deltas)
    if text != hook.TRIAL_TEXT or not (isinstance(summary, Summary) and summary.backend):
        raise HookError(f"the hook did not guide its trial, which gave {text!r}")


async def _try_drafts(engine: Engine) -> None:
    """A runner that never saw our drafts would reject them all, and only be slow."""
    deltas, _ = await _generate(engine, hook.DRAFT_TRIAL, max_tokens=6)
    if all(len(delta.token_ids) <= 1 for delta in deltas):
        raise ConfigError("This model runner accepted no draft in a trial. Pass drafts=False.")


async def _generate(engine: Engine, spec: Spec, *, max_tokens: int) -> tuple[list[Delta], Event]:
    options: Options = {"raw": True, "max_tokens": max_tokens, "thinking": False, "backend": "auto"}
    request = Request.new(Prompt.from_text("Hi", raw=True), spec, options)
    events = [event async for event in engine.generate(request)]
    return [event for event in events if isinstance(event, Delta)], events[-1]


def may_be_the_hooks_fault(error: EngineStartError) -> bool:
    """Whether a failed start is worth repeating without the hook.

    That takes evidence, or every failed start would be made twice.
    """
    if _LACK_OF_MEMORY.search(str(error)):  # It can strike in the hook, or in its trial.
        return False
    if isinstance(trial_error := error.__cause__, HookError):
        died = isinstance(trial_error.__cause__, EngineDeadError)
        return not died or "Traceback" in error.log  # A core that was killed leaves no traceback.
    if hook.FAILURE_MARK in error.log:
        return True
    # If vLLM calls one of our patches in a new way, the error arises in vLLM and has no mark.
    return not vllm_versions.is_tested() and bool(_CHANGED_INTERFACE.search(str(error)))
