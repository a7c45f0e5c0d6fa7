"""Rewrites a constraint for a stock vLLM server, and warns of what that server may not enforce.

Such a server keeps the backend that its first constraint chose, usually xgrammar. So a client
cannot count on a rule that only llguidance enforces.
"""

import asyncio
import warnings
from functools import lru_cache

from asyncsdk.errors import SchemaError
from asyncsdk.types import Spec


async def for_stock_server(spec: Spec) -> str:
    """Return the text to send. Warn if `asyncsdk serve` would enforce more of it."""
    text, loss = await asyncio.to_thread(_rewrite, spec)
    if loss is not None:
        warnings.warn(
            f"A stock vLLM server {loss}. An answer that breaks the rule is an "
            "InvalidOutputError: pass `retries`, or use `asyncsdk serve`.",
            RuntimeWarning,
            stacklevel=1,
        )
    return text


@lru_cache(maxsize=256)
def _rewrite(spec: Spec) -> tuple[str, str | None]:
    """Write for xgrammar, or else llguidance, as the server tries them. Say what that risks."""
    from asyncsdk.schemas.programs import program_for  # Slow to import.

    try:
        return program_for(spec, "xgrammar").text, None
    except SchemaError as refusal:
        if refusal.backend is None:
            raise
        keyword, path = refusal.keyword, refusal.path
    program = program_for(spec, "llguidance")
    if program.also:  # vLLM's `regex` field takes one pattern.
        return program.text, f"does not enforce the look-ahead in {spec.source!r:.80}"
    return program.text, keyword and f"may not enforce `{keyword}` at {path}"
