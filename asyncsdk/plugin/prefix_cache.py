"""Makes vLLM's prefix cache apply a marked salt after the prompt's shared start."""

from typing import Any

from vllm.v1.core import block_pool, kv_cache_utils

from asyncsdk.protocol.cache_salts import shared_tokens

_stock_keys = kv_cache_utils.generate_block_hash_extra_keys


def install() -> None:
    kv_cache_utils.generate_block_hash_extra_keys = _extra_keys
    block_pool.generate_block_hash_extra_keys = _extra_keys


def _extra_keys(request: Any, start: int, end: int, media_index: int) -> tuple[Any, int]:
    """Move the salt to the first block that is not all shared. Later hashes chain from that one."""
    keys, media_index = _stock_keys(request, start, end, media_index)
    if not hasattr(request, "asyncsdk_shared"):
        request.asyncsdk_shared = shared_tokens(request.cache_salt, request.prompt_token_ids or ())
    if not request.asyncsdk_shared:
        return keys, media_index
    salt = ("cache_salt", request.cache_salt)
    moved = [key for key in keys or () if key != salt]
    if start <= request.asyncsdk_shared < end:
        moved.append(salt)
    return tuple(moved) or None, media_index
