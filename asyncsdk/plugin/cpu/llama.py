"""Runs the layers of a Llama model as one loop over vLLM's kernels.

vLLM's modules make dozens of calls into PyTorch for each layer, mostly to allocate and reshape.
For a small model that is a quarter of a decoding step. Here all layers share one set of buffers,
and each makes eleven calls. The results are the same, bit for bit.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from vllm.forward_context import get_forward_context
from vllm.model_executor.layers.linear import UnquantizedLinearMethod
from vllm.model_executor.layers.rotary_embedding import Llama3RotaryEmbedding, RotaryEmbedding
from vllm.v1.attention.backends.cpu_attn import CPUAttentionBackendImpl

from asyncsdk.plugin.cpu.packed import PackedLinear

_VLLM_MODULE = "vllm.model_executor.models.llama"

_Linear = Callable[[Any, Any], None]
"""Writes to its first argument the product of its second and a layer's weight."""


class _Layer(NamedTuple):
    attention_norm: Any
    qkv: _Linear
    key_cache: Any
    value_cache: Any
    attention_output: _Linear
    mlp_norm: Any
    gate_up: _Linear
    down: _Linear


def install(model: Any, config: Any, cache_config: Any) -> None:
    """Replace the forward pass of each plain Llama inside `model`. Others keep vLLM's own."""
    if not _is_plain_engine(config, cache_config):
        return
    for part in model.modules():
        if _is_plain_llama(part):
            part.forward = LlamaForward(part)


def _is_plain_engine(config: Any, cache_config: Any) -> bool:
    return (
        config.model_config.enforce_eager
        and config.parallel_config.world_size == 1
        and len(cache_config.kv_cache_groups) == 1  # Each group has a block table of its own.
        and not config.kv_transfer_config
    )


def _is_vllms(part: Any, name: str) -> bool:
    """Check a class by its name, since importing it would slow the start of other models."""
    return (type(part).__module__, type(part).__name__) == (_VLLM_MODULE, name)


def _is_plain_llama(model: Any) -> bool:
    return (
        _is_vllms(model, "LlamaModel")
        and not model.aux_hidden_state_layers  # EAGLE reads those.
        and model.config.hidden_size % 32 == 0  # The norm's kernel needs that.
        and all(map(_is_plain_layer, model.layers))
    )


def _is_plain_layer(layer: Any) -> bool:
    if not _is_vllms(layer, "LlamaDecoderLayer"):
        return False
    attention, mlp = layer.self_attn, layer.mlp
    linears = map(_base_of, (attention.qkv_proj, attention.o_proj, mlp.gate_up_proj, mlp.down_proj))
    kernel = attention.attn.impl
    return (
        _is_vllms(attention, "LlamaAttention")
        and all(type(linear.quant_method) is UnquantizedLinearMethod for linear in linears)
        and type(attention.rotary_emb) in (RotaryEmbedding, Llama3RotaryEmbedding)
        and type(kernel) is CPUAttentionBackendImpl
        and (kernel.attn_type, kernel.sliding_window, kernel.kv_cache_dtype)
        == ("decoder", -1, "auto")
    )


class LlamaForward:
    """Stands in for `LlamaModel.forward`."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self.stock = model.forward
        self._layers = [_read_layer(layer) for layer in model.layers]

    def __call__(
        self, input_ids: Any, positions: Any, intermediate_tensors: Any, inputs_embeds: Any = None
    ) -> Any:
        model, context = self._model, get_forward_context()
        if context.attn_metadata is None:  # A warm-up, with no requests.
            return self.stock(input_ids, positions, intermediate_tensors, inputs_embeds)
        attention = model.layers[0].self_attn  # All layers have the same sizes and metadata.
        batch = context.attn_metadata[attention.attn.layer_name]
        slots, isa = context.slot_mapping[attention.attn.layer_name], attention.attn.isa
        head_size, rotary = attention.head_dim, attention.rotary_emb
        epsilon = model.norm.variance_epsilon

        x = model.embed_input_ids(input_ids) if inputs_embeds is None else inputs_embeds.clone()
        residual = torch.zeros_like(x)
        qkv = x.new_empty(len(x), attention.q_size + 2 * attention.kv_size)
        query, key, value = qkv.split([attention.q_size, attention.kv_size, attention.kv_size], 1)
        attended = x.new_empty(query.shape)
        query_heads, key_heads, value_heads, attended_heads = (
            tensor.unflatten(1, (-1, head_size)) for tensor in (query, key, value, attended)
        )
        gate_up = x.new_empty(len(x), 2 * model.config.intermediate_size)
        gate, up = gate_up.chunk(2, 1)
        activated = x.new_empty(gate.shape)
        angles = rotary.cos_sin_cache.to(x.dtype)

        ops = torch.ops._C
        for layer in self._layers:
            ops.fused_add_rms_norm(x, residual, layer.attention_norm, epsilon)
            layer.qkv(qkv, x)
            ops.rotary_embedding(positions, query, key, head_size, angles, rotary.is_neox_style)
            caches = (layer.key_cache, layer.value_cache)
            ops.cpu_attn_reshape_and_cache(key_heads, value_heads, *caches, slots, isa)
            _attend(query_heads, *caches, attended_heads, batch, attention.scaling)
            layer.attention_output(x, attended)
            ops.fused_add_rms_norm(x, residual, layer.mlp_norm, epsilon)
            layer.gate_up(gate_up, x)
            torch.ops.aten.silu.out(gate, out=activated).mul_(up)
            layer.down(x, activated)
        return model.norm(x, residual)[0]


def _attend(query: Any, keys: Any, values: Any, output: Any, batch: Any, scale: float) -> None:
    torch.ops._C.cpu_attention_with_kv_cache(
        query,
        keys,
        values,
        output,
        query_start_loc=batch.query_start_loc,
        seq_lens=batch.seq_lens,
        scale=scale,
        causal=batch.causal,
        alibi_slopes=None,
        sliding_window_size=-1,
        block_table=batch.block_table,
        softcap=0.0,
        scheduler_metadata=batch.scheduler_metadata,
        s_aux=None,
        dynamic_causal=batch.dynamic_causal,
    )


def _read_layer(layer: Any) -> _Layer:
    attention, mlp = layer.self_attn, layer.mlp
    # Each block of the cache holds a head's keys, and then its values.
    cache = attention.attn.kv_cache
    key_cache, value_cache = cache.view(*cache.shape[:2], -1, attention.head_dim).chunk(2, 2)
    return _Layer(
        layer.input_layernorm.weight.data,
        _read_linear(attention.qkv_proj),
        key_cache,
        value_cache,
        _read_linear(attention.o_proj),
        layer.post_attention_layernorm.weight.data,
        _read_linear(mlp.gate_up_proj),
        _read_linear(mlp.down_proj),
    )


def _base_of(linear: Any) -> Any:
    """With adapters, vLLM wraps each linear layer."""
    return getattr(linear, "base_layer", linear)


def _read_linear(linear: Any) -> _Linear:
    if (base := _base_of(linear)) is linear:
        return _read_plain_linear(linear)
    multiply = _read_plain_linear(base)

    def with_adapters(product: Any, x: Any) -> None:
        multiply(product, x)
        stacks = (linear.lora_a_stacked, linear.lora_b_stacked)
        linear.punica_wrapper.add_lora_linear(product, x, *stacks, 1.0, linear.output_slices)

    return with_adapters


def _read_plain_linear(linear: Any) -> _Linear:
    multiply, weight, bias = linear.cpu_linear, linear.weight, linear.bias
    if isinstance(multiply, PackedLinear):
        return partial(multiply.into, bias=bias)
    return lambda product, x: product.copy_(multiply(x, weight, bias))
