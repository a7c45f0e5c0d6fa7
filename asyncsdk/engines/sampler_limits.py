"""Refuses sampling parameters that vLLM accepts, but that would stall or crash its worker.

The embedded engine and the server both ask here, just before they hand a request to vLLM.
"""

from typing import Any

import msgspec

from asyncsdk.errors import RequestError
from asyncsdk.support import vllm_versions

MAX_STRING_CHARACTERS = 20_000
"""For `stop` and for `bad_words`. They are searched or tokenized on the loop that serves all."""
_PENALTY_RANGE = (1e-30, 1e30)  # Beyond it, 32-bit logits overflow, and a banned token may win.

# The V2 runner keeps these in tables of a fixed width, and raises in the worker if one overflows.
V2_MAX_TOKEN_IDS = 1024
V2_MAX_STOP_TOKEN_IDS = 128


class SamplerLimits:
    """The limits of one running vLLM. `engine` is its `AsyncLLM`."""

    def __init__(self, engine: Any) -> None:
        config = engine.vllm_config
        self._v2_runner = vllm_versions.uses_v2_runner(config)
        tuned = str(config.parallel_config.worker_cls).startswith("asyncsdk.")
        self.mixes_up_requests = not (self._v2_runner or tuned)
        self._vocabulary_size: int = config.model_config.get_vocab_size()
        self._max_token_ids = V2_MAX_TOKEN_IDS if self._v2_runner else self._vocabulary_size
        self._tokenizer = engine.renderer.tokenizer
        listed = engine.input_processor.generation_config_fields.get("eos_token_id")
        self._end_tokens = {
            engine.renderer.get_eos_token_id(),
            *(listed if isinstance(listed, list) else [listed]),
        } - {None}

    def check(self, params: Any) -> None:
        """Raise `RequestError` if these `SamplingParams` must not run."""
        self._check_sizes(params)
        self._check_some_token_is_allowed(params)
        low, high = _PENALTY_RANGE
        if not low <= params.repetition_penalty <= high:
            raise RequestError(f"`repetition_penalty` must be between {low} and {high}.")
        if not isinstance((params.extra_args or {}).get("kv_transfer_params") or {}, dict):
            raise RequestError("`kv_transfer_params` in `extra_args` must be a mapping.")
        if self.mixes_up_requests:
            if params.logprob_token_ids:
                raise _needs_tuned_worker("`logprob_token_ids`")
            if params.thinking_token_budget is not None:
                raise _needs_tuned_worker("`thinking_token_budget`")

    def _check_sizes(self, params: Any) -> None:
        for name in ("stop", "bad_words"):
            size = sum(map(len, getattr(params, name)))
            _at_most(MAX_STRING_CHARACTERS, size, f"characters in `{name}`")
        for name in ("allowed_token_ids", "logit_bias"):
            _at_most(self._max_token_ids, len(getattr(params, name) or ()), f"tokens in `{name}`")
        if params.min_tokens:  # It bans the stop tokens for a while.
            limit = V2_MAX_STOP_TOKEN_IDS if self._v2_runner else self._vocabulary_size - 1
            size = len(self._end_tokens.union(params.stop_token_ids))
            _at_most(limit, size, "stop tokens beside `min_tokens`")

    def _check_some_token_is_allowed(self, params: Any) -> None:
        """With every token forbidden, vLLM would write a forbidden one."""
        if not params.allowed_token_ids:
            return
        left = set(params.allowed_token_ids)
        if params.min_tokens:
            left -= self._end_tokens.union(params.stop_token_ids)
        if params.bad_words:
            tokenized = params.clone()
            try:
                tokenized.update_from_tokenizer(self._tokenizer)
            except Exception as error:
                raise RequestError(str(error)) from error
            left -= {word[0] for word in tokenized.bad_words_token_ids if len(word) == 1}
        if not left:
            raise RequestError(
                "`min_tokens` or `bad_words` forbids every token in `allowed_token_ids`."
            )


def check_sendable(params: Any) -> None:
    """Name a field that cannot be encoded for the core. vLLM would keep such a request for ever."""
    for name, value in msgspec.structs.asdict(params).items():
        if hasattr(value, "__array__"):  # vLLM encodes arrays itself.
            continue
        try:
            msgspec.msgpack.encode(value)
        except Exception as error:
            raise RequestError(f"`{name}` cannot be sent to the engine: {error}") from None


def _at_most(limit: int, size: int, what: str) -> None:
    if size > limit:
        raise RequestError(f"The request has {size:,} {what}, and the limit is {limit:,}.")


def _needs_tuned_worker(what: str) -> RequestError:
    return RequestError(
        f"{what} would corrupt other requests on this engine. It needs the SDK's CPU worker, "
        "which comes with the hook, or vLLM's V2 model runner."
    )
