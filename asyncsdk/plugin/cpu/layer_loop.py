"""Runs the layers of a Llama, Mistral, Qwen or Granite model as one loop over vLLM's kernels.

vLLM's modules make dozens of calls into PyTorch for each layer, mostly to allocate and reshape.
For a small model that is a quarter of a decoding step. Here all layers share one set of buffers,
and each makes about a dozen calls. The results are the same, bit for bit.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from vllm.forward_context import get_forward_context
from vllm.model_executor.layers.linear import UnquantizedLinearMethod
from vllm.model_executor.layers.rotary_embedding import Llama3RotaryEmbedding, RotaryEmbedding
from vllm.v1.attention.backends.cpu_attn import CPUAttentionBackendImpl

from asyncsdk.plugin.cpu.products import Linear

_VLLM_MODELS = "vllm.model_executor.models."
_LAYER_CLASSES = {
    "llama.LlamaModel": "llama.LlamaDecoderLayer",
    "mistral.MistralModel": "mistral.MistralDecoderLayer",
    "qwen2.Qwen2Model": "qwen2.Qwen2DecoderLayer",
    "qwen3.Qwen3Model": "qwen3.Qwen3DecoderLayer",
    "granite.GraniteModel": "granite.GraniteDecoderLayer",
    "granitemoehybrid.GraniteMoeHybridModel": (
        "granitemoehybrid.GraniteMoeHybridAttentionDecoderLayer"
    ),
}
_EXTRA_STEPS = (
    "ada_rms_norm_t_cond",
    "block_sparse_moe",
    "do_llama_4_scaling",
    "dual_chunk_attention_config",
)
"""Options of those classes that the loop does not have."""

_Linear = Callable[[Any, Any], None]
"""Writes to its first argument the product of its second and a layer's weight."""


class _Layer(NamedTuple):
    attention_norm: Any
    qkv: _Linear
    head_norms: tuple[Any, ...]
    """Qwen3's, for queries and keys."""
    key_cache: Any
    value_cache: Any
    attention_output: _Linear
    mlp_norm: Any
    gate_up: _Linear
    down: _Linear


def install(model: Any, config: Any, cache_config: Any) -> None:
    """Replace the forward pass of each module of `model` that the loop can stand in for."""
    if not _is_plain_engine(config, cache_config):
        return
    for module in model.modules():
        if _is_plain_model(module):
            module.forward = LayerLoop(module)


def _is_plain_engine(config: Any, cache_config: Any) -> bool:
    return (
        config.model_config.enforce_eager
        and config.parallel_config.world_size == 1
        and len(cache_config.kv_cache_groups) == 1  # Each group has a block table of its own.
        and not config.kv_transfer_config
    )


def _name(module: Any) -> str:
    """Classes are told by name, since importing them would slow the start of other models."""
    return f"{type(module).__module__}.{type(module).__name__}".removeprefix(_VLLM_MODELS)


def _is_plain_model(model: Any) -> bool:
    return (
        _name(model) in _LAYER_CLASSES
        and not getattr(model, "aux_hidden_state_layers", None)  # EAGLE reads those.
        and model.config.hidden_size % 32 == 0  # The norm's kernel needs that.
        and all(_name(layer) == _LAYER_CLASSES[_name(model)] for layer in model.layers)
        and all(map(_is_plain_layer, model.layers))
        and len({id(layer.self_attn.rotary_emb) for layer in model.layers}) == 1
    )


def _is_plain_layer(layer: Any) -> bool:
    attention = layer.self_attn
    kernel = attention.attn.impl
    return (
        not any(getattr(each, name, None) for each in (layer, attention) for name in _EXTRA_STEPS)
        and type(getattr(attention, "rotary_emb", None)) in (RotaryEmbedding, Llama3RotaryEmbedding)
        and type(kernel) is CPUAttentionBackendImpl
        and (kernel.attn_type, kernel.sliding_window, kernel.kv_cache_dtype, kernel.sinks)
        == ("decoder", -1, "auto", None)
        and all(type(_base_of(x).quant_method) is UnquantizedLinearMethod for x in _linears(layer))
    )


def _linears(layer: Any) -> tuple[Any, Any, Any, Any]:
    attention = layer.self_attn
    if mlp := getattr(layer, "shared_mlp", None):
        return attention.qkv_proj, attention.o_proj, mlp.input_linear, mlp.output_linear
    return attention.qkv_proj, attention.o_proj, layer.mlp.gate_up_proj, layer.mlp.down_proj


class LayerLoop:
    """Stands in for a model's `forward`."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self.stock = model.forward
        self._layers = [_read_layer(layer) for layer in model.layers]
        self._is_granite = hasattr(model.layers[0], "residual_multiplier")

    def __call__(
        self,
        input_ids: Any,
        positions: Any,
        intermediate_tensors: Any = None,
        inputs_embeds: Any = None,
    ) -> Any:
        model, context = self._model, get_forward_context()
        if context.attn_metadata is None:  # A warm-up, with no requests.
            return self.stock(input_ids, positions, intermediate_tensors, inputs_embeds)
        attention = model.layers[0].self_attn.attn  # All layers have the same sizes and metadata.
        batch = context.attn_metadata[attention.layer_name]
        slots, isa = context.slot_mapping[attention.layer_name], attention.isa
        head_size, rotary = attention.head_size, model.layers[0].self_attn.rotary_emb
        sizes = [attention.num_heads * head_size, *[attention.num_kv_heads * head_size] * 2]

        x = model.embed_input_ids(input_ids) if inputs_embeds is None else inputs_embeds.clone()
        residual = torch.zeros_like(x)
        if self._is_granite:  # Only the blocks' outputs are scaled as they are added.
            x, residual = residual, x.mul_(model.config.embedding_multiplier)
        qkv = x.new_empty(len(x), sum(sizes))
        query, key, value = qkv.split(sizes, 1)
        attended = x.new_empty(query.shape)
        query_heads, key_heads, value_heads, attended_heads = (
            tensor.unflatten(1, (-1, head_size)) for tensor in (query, key, value, attended)
        )
        gate_up = x.new_empty(len(x), _base_of(_linears(model.layers[0])[2]).output_size)
        gate, up = gate_up.chunk(2, 1)
        activated = x.new_empty(gate.shape)
        angles = rotary.cos_sin_cache.to(x.dtype)

        ops, epsilon = torch.ops._C, model.norm.variance_epsilon
        add_and_norm = self._scale_add_and_norm if self._is_granite else ops.fused_add_rms_norm
        for layer in self._layers:
            add_and_norm(x, residual, layer.attention_norm, epsilon)
            layer.qkv(qkv, x)
            for norm, heads in zip(layer.head_norms, (query_heads, key_heads), strict=False):
                heads.copy_(norm(heads))
            ops.rotary_embedding(positions, query, key, head_size, angles, rotary.is_neox_style)
            caches = (layer.key_cache, layer.value_cache)
            ops.cpu_attn_reshape_and_cache(key_heads, value_heads, *caches, slots, isa)
            _attend(query_heads, *caches, attended_heads, batch, attention.impl.scale)
            layer.attention_output(x, attended)
            add_and_norm(x, residual, layer.mlp_norm, epsilon)
            layer.gate_up(gate_up, x)
            torch.ops.aten.silu.out(gate, out=activated).mul_(up)
            layer.down(x, activated)
        add_and_norm(x, residual, model.norm.weight.data, epsilon)
        return x

    def _scale_add_and_norm(self, x: Any, residual: Any, weight: Any, epsilon: float) -> None:
        """Granite scales each block's output, and rounds the sum before it is normalised."""
        residual.add_(x.mul_(self._model.config.residual_multiplier))
        torch.ops._C.rms_norm(x, residual, weight, epsilon)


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
    attention = layer.self_attn
    # Each block of the cache holds a head's keys, and then its values.
    cache = attention.attn.kv_cache
    key_cache, value_cache = cache.view(*cache.shape[:2], -1, attention.head_dim).chunk(2, 2)
    qkv, attention_output, gate_up, down = map(_read_linear, _linears(layer))
    return _Layer(
        layer.input_layernorm.weight.data,
        qkv,
        (attention.q_norm, attention.k_norm) if hasattr(attention, "q_norm") else (),
        key_cache,
        value_cache,
        attention_output,
        layer.post_attention_layernorm.weight.data,
        gate_up,
        down,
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
    if isinstance(multiply, Linear):
        return partial(multiply.into, bias=bias)
    return lambda product, x: product.copy_(multiply(x, weight, bias))
