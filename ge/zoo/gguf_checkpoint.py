"""A GGUF file as a checkpoint, and which kind of checkpoint a name stands for."""

from __future__ import annotations

import dataclasses
import os
import re
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ge.errors import FormatError, MissingFileError
from ge.graph import Array
from ge.graph.constants import Spiller, release
from ge.model import files
from ge.passes.precision.groups import Grouped
from ge.support.imports import require
from ge.zoo import gguf_tokenizer
from ge.zoo.checkpoint import FETCH_AGAIN, Checkpoint
from ge.zoo.config import EMBEDDING, HEAD, Config, Weight, read_config, shapes
from ge.zoo.gguf_file import GgufFile
from ge.zoo.settings import Settings
from ge.zoo.tokenizer_classes import Json

_ON_THE_HUB = re.compile(r"(\w[\w.-]*/\w[\w.-]*)/(\w[\w./-]*)")
_ROPE_FACTORS = "rope_freqs.weight"
_COUNTS = {
    "hidden_size": "embedding_length",
    "intermediate_size": "feed_forward_length",
    "num_hidden_layers": "block_count",
    "num_attention_heads": "attention.head_count",
    "max_position_embeddings": "context_length",
}
_PROJECTIONS = {"q": "attn_q", "k": "attn_k", "v": "attn_v", "o": "attn_output"}
_PROJECTIONS |= {name: f"ffn_{name}" for name in ("gate", "up", "down")}
_UNSUPPORTED = {
    "expert_count": 0,
    "attention.causal": True,
    "attention.scale": 0,
    "attention.sliding_window": 0,
    "attention.clamp_kqv": 0,
    "attention.max_alibi_bias": 0,
    "rope.scaling.attn_factor": 1,
    "rope.scaling.yarn_attn_factor": 1,
    "rope.scaling.yarn_log_multiplier": 0,
}


def open_checkpoint(model: files.PathLike) -> Checkpoint:
    """A folder, a GGUF file, or the name of either on the hub: OWNER/NAME, or OWNER/NAME/FILE.gguf."""
    path, name = Path(os.path.expanduser(files.as_path(model))), os.fsdecode(model)
    is_named = name.lower().endswith(".gguf")
    if os.path.isfile(path) and (is_named or files.peek(path, 4)[0] == b"GGUF"):
        return GgufCheckpoint(path, name)
    if not is_named or os.path.exists(path):
        return Checkpoint(model)
    if isinstance(model, str) and (match := _ON_THE_HUB.fullmatch(model)) and not os.path.isdir(path.parent):
        return GgufCheckpoint(Checkpoint(match[1]).path(match[2]), name)
    raise MissingFileError(f"there is no file {name}", "Give its path, or OWNER/NAME/FILE.gguf on Hugging Face.")


class GgufCheckpoint(Checkpoint):
    """Its metadata stands for the JSON files of a Hugging Face checkpoint."""

    def __init__(self, path: Path, name: str) -> None:
        self.name, self._path, self._file = name, path, GgufFile(path)
        self._metadata = Settings(self._file.metadata, name)

    @cached_property
    def _files(self) -> dict[str, Json]:
        return gguf_tokenizer.read_files(self._metadata)

    def find(self, name: str) -> Path | None:
        return self._path if name in self._files else None

    def settings(self, name: str, optional: bool = False) -> Settings:
        return Settings(self._files.get(name, {}), self.name)

    def _config(self) -> Config:
        metadata, entries = self._metadata, self._file.entries
        family = metadata.choice("general.architecture", "llama", "qwen2", "qwen3", required=True)
        if metadata.count("split.count", 1, least=0) > 1:
            raise metadata.unsupported("split.count", "Join the parts with llama-gguf-split --merge.")
        metadata.choice("general.type", "model")
        for key, neutral in _UNSUPPORTED.items():
            metadata.choice(f"{family}.{key}", neutral)
        values: dict[str, Any] = {name: metadata.count(f"{family}.{key}") for name, key in _COUNTS.items()}
        if values["num_hidden_layers"] > len(entries) or "token_embd.weight" not in entries:
            raise FormatError(f"{self.name} lacks the tensors of a model", "Give a file that has the weights.")
        heads = values["num_attention_heads"]
        size = metadata.count(f"{family}.attention.key_length", values["hidden_size"] // heads)
        for key in ("attention.value_length", "rope.dimension_count"):
            metadata.choice(f"{family}.{key}", size)
        values |= {
            "model_type": family,
            "vocab_size": entries["token_embd.weight"].shape[0],
            "head_dim": size,
            "num_key_value_heads": metadata.count(f"{family}.attention.head_count_kv", heads),
            "rms_norm_eps": metadata.number(f"{family}.attention.layer_norm_rms_epsilon"),
            "tie_word_embeddings": "output.weight" not in entries,
            "rope_parameters": self._rope(f"{family}.rope"),
        }
        biased = frozenset(name for name, stored in _PROJECTIONS.items() if f"blk.0.{stored}.bias" in entries)
        return dataclasses.replace(read_config(Settings(values, self.name)), biased=biased)

    def _rope(self, prefix: str) -> Json:
        metadata, key = self._metadata, f"{prefix}.scaling"
        kind = metadata.choice(f"{key}.type", "linear", "none", "yarn")
        factors = [name for name in (f"{key}.factor", f"{prefix}.scale_linear") if metadata.values.get(name)]
        return {
            "rope_type": kind if factors and kind != "none" else "default",
            "rope_theta": metadata.number(f"{prefix}.freq_base", 10_000.0),
            "factor": metadata.number(factors[0]) if factors else None,
            "original_max_position_embeddings": metadata.values.get(f"{key}.original_context_length") or None,
            **{name: metadata.values.get(f"{key}.yarn_{name}") for name in ("beta_fast", "beta_slow")},
        }

    def load(self) -> tuple[Config, dict[str, Weight]]:
        config = self._config()
        names, tensors = self._names(config), self._file.tensors()
        weights, spiller = {name: tensors[stored] for name, stored in names.items()}, Spiller()

        def in_halves(x: Array) -> Array:
            """The rows that rotate together are neighbours in a Llama's file, and half a head apart here."""
            turned = spiller.copy(x.reshape(-1, config.head_size // 2, 2, *x.shape[1:]).swapaxes(1, 2))
            release(x)
            return turned.reshape(x.shape)

        for name, weight in weights.items() if self._metadata.values["general.architecture"] == "llama" else ():
            if ".q_proj." in name or ".k_proj." in name:
                weights[name] = weight.mapped(in_halves) if isinstance(weight, Grouped) else in_halves(weight)
        if isinstance(factors := tensors.get(_ROPE_FACTORS), np.ndarray):
            if not (factors > 0).all():
                raise FormatError(f"{_ROPE_FACTORS} of {self.name} is not positive", FETCH_AGAIN)
            rope = config.rope._replace(frequencies=config.rope.frequencies / factors.astype(np.float32))
            config = dataclasses.replace(config, rope=rope)
        return config, weights

    def _names(self, config: Config) -> dict[str, str]:
        """The file's name for each weight. It must have just those, in the right shapes."""
        gguf, entries = require("gguf", "chat"), self._file.entries
        # Qwen3 has every tensor of the other two. One layer's names serve all.
        table, names, wanted = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN3, 1), {}, {}
        for name, shape in shapes(config):
            source = EMBEDDING if name == HEAD and config.is_tied else name
            first = re.sub(r"\d+", "0", source if source == HEAD else f"model.{source}")
            stored = table.get_name(first, try_suffixes=(".weight", ".bias"))
            names[name] = stored = stored.replace(".0.", f".{name.split('.')[1]}.")
            if stored not in entries:
                raise FormatError(f"{self.name} has no tensor {stored}", FETCH_AGAIN)
            wanted[stored] = shape
        wanted[_ROPE_FACTORS] = (config.head_size // 2,)
        for stored, entry in entries.items():
            if stored not in wanted:
                raise FormatError(f"{self.name} has a tensor {stored:.80}, which its architecture does not use")
            if entry.shape != wanted[stored]:
                cause = f"{stored} of {self.name} has shape {entry.shape}, and should have {wanted[stored]}"
                raise FormatError(cause, FETCH_AGAIN)
        return names
