"""The options of a call."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, cast
from uuid import UUID

from pydantic import ConfigDict, Field, InstanceOf, SkipValidation, with_config
from typing_extensions import TypedDict

from asyncsdk.types.examples import ExamplePool, Pair
from asyncsdk.types.spec import Backend, BackendName

DEFAULT_MAX_TOKENS = 1024

_Int64 = Annotated[int, Field(ge=-(2**63), lt=2**63)]
_Penalty = Annotated[float, Field(ge=-2, le=2)]
_NonEmpty = Annotated[str, Field(min_length=1)]


@dataclass(frozen=True)
class LoRA:
    """A LoRA adapter, for the `lora` option. The client needs `enable_lora=True`.

    Args:
        path: The adapter's folder or hub id. A bad one is a `RequestError` when it is used.
        name: What errors call it, and what a server knows it as.
        revision: The branch, tag or commit of a hub id. A folder or a remote client refuses one.

    Example:
        await client.generate("Hello", lora=LoRA("adapters/pirate"))
    """

    path: str | os.PathLike[str]
    name: str | None = None
    revision: str | None = field(default=None, kw_only=True)


class MaskOptions(TypedDict, total=False):
    """The options that the hook acts on. All of them reach the `Guide`, under these names."""

    backend: Backend | None
    while_compiling: BackendName | None
    on_limit: Literal["raise", "close"] | None
    thinking_budget: Annotated[int, Field(ge=0, lt=2**31)] | None


@with_config(ConfigDict(strict=True, allow_inf_nan=False, arbitrary_types_allowed=True))
class Options(MaskOptions, total=False):
    """Keyword options of every generating call, and the keys of a client's `defaults`.

    `None` means "not set", and so undoes a default of the client. An unknown name or a bad value
    is a `ConfigError`. The sampling options have vLLM's meanings, and the model's defaults. But
    a call with a schema or tools is greedy, unless it sets `temperature`, `top_p`, `top_k`, `min_p`
    or `seed`, or the model thinks first.

    Attributes:
        max_tokens: The most tokens to write, thinking included. The default is 1,024. A model
            that thinks also gets `thinking_budget`, or else 32,768, for its thought.
        temperature: From 0, which always takes the likeliest token, to 2.
        top_p: Sample from the likeliest tokens whose probabilities add up to this.
        top_k: Sample from this many of the likeliest tokens.
        min_p: Leave out tokens with less than this share of the likeliest one's probability.
        seed (int): Makes sampling repeatable.
        presence_penalty (float): From -2 to 2. Above 0, a token that was written is less likely.
        frequency_penalty (float): The same, for each time that the token was written.
        repetition_penalty: Above 1, a token of the prompt or the output is less likely.
        stop (str | list[str]): Strings that end plain text. They cannot go with a schema.
        logprobs: Report each token's log-probability, and this many alternatives.
        priority (int): Lower runs first. The client needs `scheduling_policy="priority"`.
        timeout: Seconds for the whole call: queueing, compiling, writing, validation and retries.
        system: A system message.
        raw: Send the prompt as it is, with no chat template and no shown schema.
        lora: An adapter to apply.
        backend: The library that enforces the schema.
        while_compiling: A backend to use until `backend` has compiled the schema.
        show_schema: Describe the schema in the system message. It is on by default, except for a
            `Choice` that is scored or has an `Examples`.
        examples: `(prompt, value)` pairs, all shown as earlier turns; or an `Examples`, which
            shows the nearest to each prompt.
        evidence: Give each field's probability, and each quote's span, in `Result.evidence`.
        retries: How many more times to ask after an output fails validation.
        on_limit: `"close"` brings the value to a valid end within `max_tokens`.
        on_overflow: `"trim"` leaves out a conversation's oldest exchanges until `max_tokens` fits.
        thinking: Turn a reasoning model's thinking on or off.
        thinking_budget: The most tokens of thinking. The answer then starts.
        special_tokens: Under `"text"`, the default, a control token that a message spells is plain
            text, except in a system message. `"keep"` leaves it a token.
        cache_salt (str | int | UUID): Calls with equal salts, such as one user's id, may share
            all of their cached prompts. Others share only the system text, the schema, fixed
            examples and tools.
        extra: Other fields of vLLM's `SamplingParams`, and `chat_template_kwargs`.

    Example:
        task: Options = {"system": "Read the invoice.", "max_tokens": 200}
        await client.generate(text, schema=Invoice, **task)
    """

    max_tokens: Annotated[int, Field(ge=1, lt=2**31)] | None
    temperature: Annotated[float, Field(ge=0, le=2)] | None
    top_p: Annotated[float, Field(gt=0, le=1)] | None
    top_k: Annotated[int, Field(ge=-1, lt=2**31)] | None
    min_p: Annotated[float, Field(ge=0, le=1)] | None
    seed: _Int64 | None
    stop: _NonEmpty | list[_NonEmpty] | tuple[_NonEmpty, ...] | None
    presence_penalty: _Penalty | None
    frequency_penalty: _Penalty | None
    repetition_penalty: Annotated[float, Field(gt=0)] | None
    logprobs: Annotated[int, Field(ge=0)] | None
    priority: _Int64 | None
    timeout: Annotated[float, Field(gt=0)] | None
    system: str | None
    raw: bool | None
    lora: InstanceOf[LoRA] | None
    show_schema: bool | None
    retries: Annotated[int, Field(ge=0)] | None
    thinking: bool | None
    extra: dict[str, Any] | None
    special_tokens: Literal["text", "keep"] | None
    examples: InstanceOf[ExamplePool] | SkipValidation[Sequence[Pair]] | None
    evidence: bool | None
    cache_salt: _NonEmpty | int | UUID | None
    on_overflow: Literal["raise", "trim"] | None


def mask_options(options: Mapping[str, Any]) -> MaskOptions:
    names = MaskOptions.__annotations__
    return cast(MaskOptions, {name: options[name] for name in names if name in options})
