"""A `cache_salt` that names the start of its prompt which all requests may share.

vLLM mixes a salt into the prompt's first block, so two salts share nothing, not even the system
text. The hook mixes one of these in where the named start ends. Elsewhere it is a plain salt.
"""

import hashlib
import re
from collections.abc import Sequence

_MARK = re.compile(r"asyncsdk:([0-9]{1,9}):[0-9a-f]{32}:")


def mark_for(start: Sequence[int]) -> str:
    """Return what to put before a salt, so that a prompt's first tokens stay shared."""
    digest = hashlib.blake2b(repr(list(start)).encode(), digest_size=16).hexdigest()
    return f"asyncsdk:{len(start)}:{digest}:"


def shared_tokens(salt: str | None, prompt: Sequence[int]) -> int:
    """Return the length of the shared start. It is 0 unless the prompt really starts that way."""
    found = _MARK.match(salt or "")
    length = int(found[1]) if found else 0
    return length if found and found[0] == mark_for(prompt[:length]) else 0
