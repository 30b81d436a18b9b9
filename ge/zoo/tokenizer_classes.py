"""The tokenizer classes of transformers that these checkpoints name, as edits to `tokenizer.json`.

Only the generic class reads that file as it is. The others take its vocabulary, merges and post-processor, and bring
their own normalizer, pre-tokenizer, decoder and default special tokens.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ge.zoo.settings import Settings

Json = dict[str, Any]

SPACE = "\N{LOWER ONE EIGHTH BLOCK}"
QWEN_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_AS_IT_IS = "To use tokenizer.json as it is, name PreTrainedTokenizerFast instead, in a copy of the checkpoint."


class TokenizerClass(NamedTuple):
    name: str
    defaults: Mapping[str, Any]  # of the options in tokenizer_config.json
    pipeline: Callable[[Settings], Json] | None = None  # its own parts of tokenizer.json, given those options
    resets_special_tokens: bool = False  # whether they lose flags such as `lstrip`


def sentencepiece(prepend: str, strips: bool, **model: Any) -> Json:
    decoders = [{"type": "Replace", "pattern": {"String": SPACE}, "content": " "}, {"type": "ByteFallback"}]
    decoders += [{"type": "Fuse"}]
    strip = [{"type": "Strip", "content": " ", "start": 1, "stop": 0}] if strips else []
    return {
        "normalizer": None,
        "pre_tokenizer": {"type": "Metaspace", "replacement": SPACE, "prepend_scheme": prepend, "split": False},
        "model": {"fuse_unk": True, "byte_fallback": True, **model},
        "decoder": {"type": "Sequence", "decoders": [*decoders, *strip]},
    }


def _llama(options: Settings) -> Json:
    if not options.flag("add_prefix_space", True):
        return sentencepiece("never", strips=False)
    return sentencepiece("always" if options.flag("legacy") else "first", strips=True)


def _code_llama(options: Settings) -> Json:
    unknown = options.values.get("unk_token")
    unknown = unknown.get("content") if isinstance(unknown, dict) else unknown
    return sentencepiece("first" if options.flag("add_prefix_space", True) else "never", True, unk_token=unknown)


def _gpt2(options: Settings) -> Json:
    has_space = options.flag("add_prefix_space")
    byte_level = {"type": "ByteLevel", "add_prefix_space": has_space, "trim_offsets": True, "use_regex": True}
    return {"normalizer": None, "pre_tokenizer": byte_level, "model": {}, "decoder": byte_level}


def _gpt_neox(options: Settings) -> Json:
    return _gpt2(options) | {"normalizer": {"type": "NFC"}}


def split_by(pattern: str) -> Json:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}


def _qwen2(options: Settings) -> Json:
    parts = _gpt_neox(options)
    steps = [split_by(QWEN_WORDS), parts["pre_tokenizer"] | {"use_regex": False}]
    return parts | {"pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}}


_LLAMA_TOKENS = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"}
_INFILLING = {f"{name}_token": f"{SPACE}<{name[:3].upper()}>" for name in ("prefix", "middle", "suffix", "eot")}
_GPT2_TOKENS = dict.fromkeys(["unk_token", "bos_token", "eos_token"], "<|endoftext|>")

_GENERIC = TokenizerClass("PreTrainedTokenizer", {})
_LLAMA = TokenizerClass("LlamaTokenizer", _LLAMA_TOKENS, _llama)
_QWEN2 = TokenizerClass(
    "Qwen2Tokenizer", _GPT2_TOKENS | {"bos_token": None, "pad_token": "<|endoftext|>"}, _qwen2, True
)
_OTHERS = [
    TokenizerClass("TokenizersBackend", {}),
    TokenizerClass("BloomTokenizer", {}),
    TokenizerClass("GPT2Tokenizer", _GPT2_TOKENS | {"pad_token": None}, _gpt2),
    TokenizerClass("GPTNeoXTokenizer", _GPT2_TOKENS | {"pad_token": "<|padding|>", "add_bos_token": False}, _gpt_neox),
    TokenizerClass(
        "CodeLlamaTokenizer",
        _LLAMA_TOKENS | _INFILLING | {"fill_token": "<FILL_ME>", "add_bos_token": True},
        _code_llama,
    ),
]
_CLASSES = {kind.name: kind for kind in (_GENERIC, _LLAMA, _QWEN2, *_OTHERS)}


def choose_class(config: Settings, tokenizer_config: Settings, description: Json) -> TokenizerClass:
    """The class that `AutoTokenizer` takes, which is not always the one that the files name."""
    family = config.values.get("model_type")
    naming = tokenizer_config if tokenizer_config.values.get("tokenizer_class") else config
    name = str(naming.values.get("tokenizer_class") or "").removesuffix("Fast")
    code = tokenizer_config.values.get("auto_map")
    has_code = bool(code.get("AutoTokenizer") if isinstance(code, dict) else code)
    is_byte_level = '"ByteLevel"' in json.dumps([part for key, part in description.items() if key != "model"])
    if not name:
        kind = _GENERIC if family == "llama" else _QWEN2
    elif family == "qwen2" and not has_code:
        kind = _QWEN2
    elif name == _LLAMA.name and is_byte_level and not has_code:
        kind = _GENERIC
    elif name in _CLASSES:
        kind = _CLASSES[name]
    else:
        raise naming.unsupported("tokenizer_class", f"Supported: {', '.join(_CLASSES)}. {_AS_IT_IS}")
    model = Settings(description, "tokenizer.json").mapping("model")
    if kind.pipeline and model.get("type", "BPE") != "BPE":
        source = f"the model of tokenizer.json, whose tokenizer_class is {kind.name},"
        raise Settings(model, source).unsupported("type", f"That class needs BPE. {_AS_IT_IS}")
    return kind
