"""A checkpoint with a byte-level tokenizer as a GGUF file, laid out as llama.cpp's converter would."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import gguf
import numpy as np

from ge.zoo.checkpoint import Checkpoint
from ge.zoo.config import EMBEDDING, HEAD
from ge.zoo.tokenizer import Tokenizer


def write_gguf(checkpoint: Checkpoint, path: Path, kind: str = "F16", **metadata: Any) -> None:
    """The matrices get the type `kind`. `metadata` are further keys, or other values."""
    (config, weights), family = checkpoint.load(), checkpoint.settings("config.json").values["model_type"]
    writer = gguf.GGUFWriter(path, family)
    writer.add_context_length(config.rope.context_length)
    writer.add_embedding_length(config.width)
    writer.add_feed_forward_length(config.hidden_width)
    writer.add_block_count(config.layers)
    writer.add_head_count(config.heads)
    writer.add_head_count_kv(config.key_heads)
    writer.add_key_length(config.head_size)
    writer.add_value_length(config.head_size)
    writer.add_layer_norm_rms_eps(config.epsilon)
    writer.add_rope_freq_base(float(config.rope.frequencies[config.head_size // 4]) ** -2)
    _add_tokenizer(writer, checkpoint, config.vocabulary)
    for key, value in metadata.items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[family.upper()], config.layers)
    for name, weight in weights.items():
        array = np.asarray(weight, np.float32)
        if family == "llama" and (".q_proj." in name or ".k_proj." in name):  # it rotates neighbours, not halves
            array = array.reshape(-1, 2, config.head_size // 2, *array.shape[1:]).swapaxes(1, 2).reshape(array.shape)
        if name != HEAD or weight is not weights[EMBEDDING]:
            stored = gguf.GGMLQuantizationType[kind if array.ndim == 2 else "F32"]
            key = names.get_name(name if name == HEAD else f"model.{name}", try_suffixes=[".weight", ".bias"])
            writer.add_tensor(str(key), gguf.quantize(array, stored), raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_tokenizer(writer: gguf.GGUFWriter, checkpoint: Checkpoint, count: int) -> None:
    description, tokenizer = checkpoint.settings("tokenizer.json").values, Tokenizer(checkpoint)
    added = {token["id"]: token["content"] for token in description["added_tokens"]}
    spelt = {number: token for token, number in description["model"]["vocab"].items()} | added
    tokens = [spelt.get(number, f"[PAD{number}]") for number in range(count)]
    kinds = gguf.TokenType
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [kinds.CONTROL if k in added else kinds.NORMAL if k in spelt else kinds.UNUSED for k in range(count)]
    )
    writer.add_token_merges([x if isinstance(x, str) else " ".join(x) for x in description["model"]["merges"]])
    writer.add_bos_token_id(tokens.index(tokenizer.named["bos_token"]))
    writer.add_eos_token_id(tokens.index(tokenizer.named["eos_token"]))
    writer.add_chat_template(tokenizer.options.values["chat_template"])
