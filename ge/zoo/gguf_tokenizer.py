"""A GGUF file's vocabulary as the files that a Hugging Face checkpoint would have for it."""

from __future__ import annotations

from typing import Any

from ge.zoo.settings import Settings
from ge.zoo.tokenizer_classes import QWEN_WORDS, SPACE, Json, sentencepiece, split_by

_KEY = "tokenizer.ggml."
_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED = 1, 2, 3, 4
_ROLES = {"bos": "bos", "eos": "eos", "unk": "unknown", "pad": "padding"}
_LONGEST_MERGED = 64  # characters
# Files often name only one of the tokens that end a turn.
_ENDS = {"<|eot_id|>", "<|eom_id|>", "<|im_end|>", "<|end|>", "<|endoftext|>", "<|end_of_text|>", "</s>"}

_GPT2_WORDS = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_LLAMA3 = ("llama-bpe", "llama3", "llama-v3", "falcon3")
_SPLITS = {  # the patterns that cut text into words, by the name of the pre-tokenizer
    "gpt-2": [_GPT2_WORDS],
    **{name: [r"\p{N}", _GPT2_WORDS] for name in ("smollm", "starcoder")},
    **{name: [QWEN_WORDS] for name in ("qwen2", "deepseek-r1-qwen")},
    **{name: [QWEN_WORDS.replace(r"|\p{N}|", r"|\p{N}{1,3}|")] for name in _LLAMA3},
}


def _list(metadata: Settings, name: str, kind: type, count: int | None = None) -> list[Any]:
    items = metadata.values.get(_KEY + name)
    if not isinstance(items, list) or (items and type(items[0]) is not kind) or count not in (None, len(items)):
        raise metadata.invalid(_KEY + name, f"a list of {kind.__name__}" + (", one for each token" if count else ""))
    return items


def _by_scores(metadata: Settings, tokens: list[str], kinds: list[int]) -> Json:
    """SentencePiece joins the two neighbours that make the token with the best score."""
    scored = zip(tokens, _list(metadata, "scores", float, len(tokens)), kinds, strict=True)
    scores = {token: score for token, score, kind in scored if kind == _NORMAL and len(token) <= _LONGEST_MERGED}
    merges = [
        (token[:cut], token[cut:])
        for token in sorted(scores, key=lambda token: -scores[token])
        for cut in range(1, len(token))
        if token[:cut] in scores and token[cut:] in scores
    ]
    has_prefix = metadata.flag(f"{_KEY}add_space_prefix", True)
    steps: list[Json] = [{"type": "Prepend", "prepend": SPACE}] if has_prefix else []
    steps += [{"type": "Replace", "pattern": {"String": " "}, "content": SPACE}]
    normalizer = {"type": "Sequence", "normalizers": steps}
    return sentencepiece("never", has_prefix, merges=merges) | {"normalizer": normalizer, "pre_tokenizer": None}


def _by_merges(metadata: Settings) -> Json:
    name = metadata.choice(f"{_KEY}pre", *_SPLITS, required=True)
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": False}
    merges = [merge.split(" ", 1) for merge in _list(metadata, "merges", str)]
    return {
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*map(split_by, _SPLITS[name]), byte_level]},
        "model": {"merges": merges, "ignore_merges": name in _LLAMA3},
        "decoder": byte_level,
    }


def _post_processor(metadata: Settings, tokens: list[str], ids: dict[str, int], adds_bos: bool) -> Json:
    """What surrounds a text that no chat template has laid out."""
    defaults = {"bos": adds_bos, "eos": False}
    roles = [role for role in defaults if role in ids and metadata.flag(f"{_KEY}add_{role}_token", defaults[role])]
    single: list[Json] = [{"SpecialToken": {"id": role, "type_id": 0}} for role in roles]
    single.insert("bos" in roles, {"Sequence": {"id": "A", "type_id": 0}})
    special = {role: {"id": role, "ids": [ids[role]], "tokens": [tokens[ids[role]]]} for role in roles}
    pair = [*single, {"Sequence": {"id": "B", "type_id": 0}}]
    return {"type": "TemplateProcessing", "single": single, "pair": pair, "special_tokens": special}


def read_files(metadata: Settings) -> dict[str, Json]:
    has_scores = metadata.choice(f"{_KEY}model", "gpt2", "llama", required=True) == "llama"
    tokens = _list(metadata, "tokens", str)
    kinds = _list(metadata, "token_type", int, len(tokens))
    ids = {"unk": 0, "bos": 1, "eos": 2} if has_scores and len(tokens) > 2 else {}
    for role, name in (_ROLES | {"eot": "eot", "eom": "eom"}).items():
        if (key := f"{_KEY}{name}_token_id") in metadata.values:
            ids[role] = metadata.count(key, least=0)
            if ids[role] >= len(tokens):
                raise metadata.invalid(key, f"one of the {len(tokens)} tokens")
    description = _by_scores(metadata, tokens, kinds) if has_scores else _by_merges(metadata)
    description["model"] |= {"type": "BPE", "vocab": {token: number for number, token in enumerate(tokens)}}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    description["added_tokens"] = [
        {"id": number, "content": token, "special": kind != _USER_DEFINED, **flags}
        for number, (token, kind) in enumerate(zip(tokens, kinds, strict=True))
        if kind in (_UNKNOWN, _CONTROL, _USER_DEFINED)
    ]
    adds_bos = has_scores or metadata.values.get(f"{_KEY}pre") in _LLAMA3
    description |= {"version": "1.0", "post_processor": _post_processor(metadata, tokens, ids, adds_bos)}
    ends = {ids[role] for role in ("eos", "eot", "eom") if role in ids}
    ends |= {token["id"] for token in description["added_tokens"] if token["content"] in _ENDS}
    suffixes = {"default": "", "tool_use": ".tool_use"}
    templates = {name: metadata.values.get(f"tokenizer.chat_template{suffix}") for name, suffix in suffixes.items()}
    options: Json = {f"{role}_token": tokens[ids[role]] for role in _ROLES if role in ids}
    options["chat_template"] = {name: text for name, text in templates.items() if text is not None} or None
    return {
        "tokenizer.json": description,
        "tokenizer_config.json": options | {"tokenizer_class": "PreTrainedTokenizerFast"},
        "generation_config.json": {"eos_token_id": sorted(ends)},
    }
