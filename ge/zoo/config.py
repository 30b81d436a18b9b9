"""What `config.json` says about a decoder of the Llama, Qwen2 or Qwen3 family, and the tensors that it then has."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ge.errors import FormatError, UnsupportedError
from ge.graph import Array
from ge.passes.precision.groups import Grouped
from ge.support import limits
from ge.zoo.rope import Rope, read_rope
from ge.zoo.settings import Settings

EMBEDDING, HEAD = "embed_tokens.weight", "lm_head.weight"

Weight = Array | Grouped

_CLASSES = {"llama": "LlamaForCausalLM", "qwen2": "Qwen2ForCausalLM", "qwen3": "Qwen3ForCausalLM"}
_UNSUPPORTED = {
    "is_causal": True,
    "is_encoder_decoder": False,
    "per_layer_config": {},
    "kv_sharing_modes": None,
    "configuration_files": [],
    "transformers_weights": "model.safetensors",
}


@dataclass(frozen=True)
class Config:
    vocabulary: int
    width: int
    hidden_width: int
    layers: int
    heads: int
    key_heads: int
    head_size: int
    epsilon: float
    rope: Rope
    is_tied: bool
    normalizes_heads: bool
    biased: frozenset[str]  # the projections that have a bias
    cache_window: tuple[str, int] | None  # a field by which transformers forgets earlier keys, and its value


def read_config(config: Settings) -> Config:
    family = config.choice("model_type", *_CLASSES, required=True)
    _refuse_options(config, family)
    width, heads = config.count("hidden_size"), config.count("num_attention_heads")
    key_heads = config.count("num_key_value_heads", heads)
    head_size = config.count("head_dim", 128 if family == "qwen3" else width // heads)
    limits.HEAD_SIZE.check(head_size, f"a head in {config.source}")
    if heads % key_heads:
        raise config.invalid("num_key_value_heads", f"a divisor of num_attention_heads, {heads}")
    if head_size % 2:
        raise FormatError(f"{config.source} gives heads of size {head_size}", "Rotary embedding needs an even size.")
    biased = {"q", "k", "v"} if family == "qwen2" else set()
    if family != "qwen2" and config.flag("attention_bias"):
        biased = {"q", "k", "v", "o"}
    if family == "llama" and config.flag("mlp_bias"):
        biased |= {"gate", "up", "down"}
    context_length = config.count("max_position_embeddings", 2048 if family == "llama" else 32768)
    rope, layers = read_rope(config, head_size, context_length), config.count("num_hidden_layers")
    _refuse_sliding_layers(config, family, layers, rope.context_length)
    return Config(
        vocabulary=config.count("vocab_size"),
        width=width,
        hidden_width=config.count("intermediate_size"),
        layers=layers,
        heads=heads,
        key_heads=key_heads,
        head_size=head_size,
        epsilon=config.number("rms_norm_eps", 1e-6),
        rope=rope,
        is_tied=config.flag("tie_word_embeddings"),
        normalizes_heads=family == "qwen3",
        biased=frozenset(biased),
        cache_window=_cache_window(config) if family == "llama" else None,
    )


def _refuse_options(config: Settings, family: str) -> None:
    config.refuse_unless_neutral(_UNSUPPORTED)
    config.choice("hidden_act", "silu", "swish")
    if "quantization_config" in config.values:
        raise config.unsupported("quantization_config", "Use the checkpoint that was not quantized.")
    # The first Llama conversions spelt their class LLaMAForCausalLM.
    is_foreign = any(str(name).lower() != _CLASSES[family].lower() for name in config.listed("architectures"))
    if is_foreign and config.values.get("auto_map"):
        raise config.unsupported(
            "architectures", "Its class is the checkpoint's own code (auto_map), which is not run."
        )


def _refuse_sliding_layers(config: Settings, family: str, layers: int, context_length: int) -> None:
    """Refuse a sliding window, unless no layer uses it, or it holds the whole context."""
    kinds = [kind for kind in config.listed("layer_types") if kind not in ("full_attention", "attention")]
    if any(kind != "sliding_attention" for kind in kinds):
        raise config.unsupported("layer_types", "Every layer must be full_attention.")
    if family == "llama":
        return
    has_window = config.flag("use_sliding_window") and "sliding_window" not in config.nulls
    if has_window and config.count("sliding_window", 4096) >= context_length:
        return
    if kinds:
        raise config.unsupported("layer_types", "Every layer must be full_attention.")
    if has_window and "layer_types" not in config.values and config.count("max_window_layers", 28, least=0) < layers:
        cause = f"use_sliding_window in {config.source} gives layers a sliding_window, which is not supported"
        raise UnsupportedError(cause, "Use a checkpoint whose max_window_layers is at least its number of layers.")


def _cache_window(config: Settings) -> tuple[str, int] | None:
    """The field that gives transformers' cache a window, from the second generated token on. Llama itself has none."""
    keys = ["sliding_window", "attention_chunk_size"]
    if "layer_types" in config.values:
        keys = ["sliding_window"] if "sliding_attention" in config.listed("layer_types") else []
    return next(((key, config.values[key]) for key in keys if type(config.values.get(key)) is int), None)


def shapes(config: Config) -> Iterator[tuple[str, tuple[int, ...]]]:
    width, hidden = config.width, config.hidden_width
    queries, keys = config.heads * config.head_size, config.key_heads * config.head_size
    blocks = {
        "self_attn": {"q": (queries, width), "k": (keys, width), "v": (keys, width), "o": (width, queries)},
        "mlp": {"gate": (hidden, width), "up": (hidden, width), "down": (width, hidden)},
    }
    yield EMBEDDING, (config.vocabulary, width)
    yield HEAD, (config.vocabulary, width)
    yield "norm.weight", (width,)
    for layer in range(config.layers):
        for norm in ("input", "post_attention"):
            yield f"layers.{layer}.{norm}_layernorm.weight", (width,)
        for norm in ("q", "k") if config.normalizes_heads else ():
            yield f"layers.{layer}.self_attn.{norm}_norm.weight", (config.head_size,)
        for block, projections in blocks.items():
            for name, shape in projections.items():
                yield f"layers.{layer}.{block}.{name}_proj.weight", shape
                if name in config.biased:
                    yield f"layers.{layer}.{block}.{name}_proj.bias", shape[:1]


def select_weights(config: Config, tensors: Mapping[str, Weight], source: str) -> dict[str, Weight]:
    """The tensors that `config` calls for, without their `model.` prefix. Any other tensor is an error."""
    found = {name.removeprefix("model."): tensor for name, tensor in tensors.items()}
    if config.is_tied:  # a file holds either name, or both
        for name, other in ((HEAD, EMBEDDING), (EMBEDDING, HEAD)):
            if other in found:
                found.setdefault(name, found[other])
    weights, remedy = {}, "Use the config.json that belongs to these weights."
    for name, shape in shapes(config):
        if name not in found:
            raise FormatError(f"{source} has no tensor {name}", remedy)
        weights[name] = found.pop(name)
        if weights[name].shape != shape:
            raise FormatError(f"{name} of {source} has shape {weights[name].shape}, and should have {shape}", remedy)
    if unused := [name for name in found if not name.endswith("rotary_emb.inv_freq")]:  # old files keep this table
        raise FormatError(f"{source} has a tensor {unused[0]}, which its configuration does not use", remedy)
    return weights
