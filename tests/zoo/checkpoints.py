"""Tiny checkpoints with random weights, and a tokenizer whose tokens are bytes."""

import json

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

from bench.gguf_writer import write_gguf
from ge.zoo.checkpoint import Checkpoint

CONFIG = {
    "model_type": "qwen3",
    "architectures": ["Qwen3ForCausalLM"],
    "vocab_size": 264,
    "hidden_size": 24,
    "intermediate_size": 40,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 300,
    "tie_word_embeddings": True,
}
START, END = 256, 257
BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]  # which a SentencePiece vocabulary falls back on
TEMPLATE = "{{ bos_token }}{% for m in messages %}{{ m.role[0] }}:{{ m.content }}{{ eos_token }}{% endfor %}a:"


def tensors(dtype=ml_dtypes.bfloat16):
    shapes = {"embed_tokens": (264, 24), "norm": (24,)}
    layer = {"input_layernorm": (24,), "post_attention_layernorm": (24,)}
    layer |= {"mlp.gate_proj": (40, 24), "mlp.up_proj": (40, 24), "mlp.down_proj": (24, 40)}
    attention = {"q_proj": (32, 24), "k_proj": (16, 24), "v_proj": (16, 24), "o_proj": (24, 32)}
    layer |= {f"self_attn.{name}": shape for name, shape in (attention | {"q_norm": (8,), "k_norm": (8,)}).items()}
    shapes |= {f"layers.{number}.{name}": shape for number in range(2) for name, shape in layer.items()}
    random = np.random.default_rng(0)
    return {
        f"model.{name}.weight": random.normal(len(shape) == 1, 0.3, shape).astype(dtype)
        for name, shape in shapes.items()
    }


def _tokenizer():
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printable]
    vocabulary = {chr(byte): byte for byte in printable} | {chr(256 + k): byte for k, byte in enumerate(others)}
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": True}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False) | {"special": True}
    return {
        "version": "1.0",
        "truncation": {"max_length": 4, "stride": 0, "strategy": "LongestFirst", "direction": "Right"},
        "added_tokens": [{"id": START, "content": "<s>", **flags}, {"id": END, "content": "</s>", **flags}],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
    }


def write_json(path, value):
    path.write_text(json.dumps(value, indent=1))


def write(folder, weights=None, template=TEMPLATE, **config):
    folder.mkdir(exist_ok=True)
    save_file(weights or tensors(), folder / "model.safetensors")
    write_json(folder / "config.json", CONFIG | config)
    write_json(folder / "tokenizer.json", _tokenizer())
    special = {"bos_token": {"content": "<s>"}, "eos_token": "</s>"}
    write_json(folder / "tokenizer_config.json", {"chat_template": template, **special})
    return folder


def in_blocks(folder, family="qwen3"):
    """A checkpoint whose rows hold whole blocks."""
    rng, wider = np.random.default_rng(0), {24: 32, 40: 64}
    weights = {
        name: rng.normal(x.ndim == 1, 0.3, [wider.get(size, size) for size in x.shape]).astype(np.float32)
        for name, x in tensors().items()
        if family == "qwen3" or not name.endswith(("q_norm.weight", "k_norm.weight"))
    }
    if family != "qwen3":
        projections = {name: x for name, x in weights.items() if "self_attn" in name}
        weights |= {
            name.replace("weight", "bias"): x[:, 0].copy()
            for name, x in projections.items()
            if family == "llama" or "o_proj" not in name
        }
        weights["lm_head.weight"] = weights["model.embed_tokens.weight"][::-1].copy()
    config = {"hidden_size": 32, "intermediate_size": 64, "model_type": family, "attention_bias": family == "llama"}
    write(folder, weights, tie_word_embeddings=family == "qwen3", **config)
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    tokenizer["model"]["vocab"] |= {"<s>": START, "</s>": END, "In": 258}
    tokenizer["model"]["merges"] = [["I", "n"]]
    write_json(folder / "tokenizer.json", tokenizer)
    return folder


def as_gguf(folder, kind="F32", family="qwen3", **metadata):
    write_gguf(Checkpoint(in_blocks(folder, family)), path := folder / "model.gguf", kind, **metadata)
    return path


def uncompiled_logits(decoder, tokens):
    """From the undecorated function, in one piece, with a cache of its own."""
    cache = [(np.zeros_like(keys), np.zeros_like(values)) for keys, values in decoder._cache]
    return decoder._step.__wrapped__(np.array(tokens), 0, cache)[0]
