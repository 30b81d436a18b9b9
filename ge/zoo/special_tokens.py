"""The options and added tokens of a tokenizer, which four files share, merged as transformers merges them."""

from __future__ import annotations

from typing import Any, NamedTuple

from ge.errors import FormatError
from ge.zoo.checkpoint import Checkpoint
from ge.zoo.settings import Settings
from ge.zoo.tokenizer_classes import Json, TokenizerClass

_ROLES = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")
_EXTRA, _OLD_EXTRA, _OWN_ROLES = "extra_special_tokens", "additional_special_tokens", "model_specific_special_tokens"
_BY_ID = "added_tokens_decoder"
_FROM_MAP = "special_tokens_map.json"  # marks the objects that came from that file


class Token(NamedTuple):
    content: str
    special: bool = True
    normalized: bool | None = None  # by default, whatever is not special
    single_word: bool = False
    lstrip: bool = False
    rstrip: bool = False

    def described(self) -> Json:
        return self._asdict() | {"normalized": not self.special if self.normalized is None else self.normalized}


def read_options(checkpoint: Checkpoint, config: Settings, kind: TokenizerClass, description: Json) -> Settings:
    """The class's defaults, overridden by `tokenizer_config.json` and, if that is old, `special_tokens_map.json`."""
    values: Json = dict.fromkeys(config.nulls) | config.values
    for key in ("add_bos_token", "add_eos_token"):  # the post-processor of tokenizer.json decides
        values.pop(key, None)
    if _OLD_EXTRA in values and not values.get(_EXTRA):
        values[_EXTRA] = values.pop(_OLD_EXTRA)
    own = {
        key: values.pop(key)
        for key, value in config.values.items()
        if _is_own_role(key) and isinstance(value, str) and key in values
    }
    if isinstance(values.get(_EXTRA), dict):
        own |= values.pop(_EXTRA)
    own = own or config.mapping(_OWN_ROLES)
    source = config.source
    if _BY_ID not in values and checkpoint.find("special_tokens_map.json"):
        older = checkpoint.settings("special_tokens_map.json")
        source = f"special_tokens_map.json or {source}"
        for key, value in (dict.fromkeys(older.nulls) | older.values).items():
            if key != _EXTRA:
                values[key] = _special(value)
            elif isinstance(value, list):
                values[key] = [*Settings(values, source).listed(key), *map(_special, value)]
            else:
                values.pop(key, None)
                own = own | older.mapping(key)
    padding = Settings(description, f"tokenizer.json of {checkpoint.name}").mapping("padding")
    pad = {"pad_token": {"content": padding["pad_token"], "special": True}} if "pad_token" in padding else {}
    return Settings({**pad, **kind.defaults, **values, _OWN_ROLES: own}, source)


def _is_own_role(key: str) -> bool:
    return key.endswith("_token") and key not in _ROLES


def _special(value: Any) -> Any:
    return value | {"special": True, "__type": _FROM_MAP} if isinstance(value, dict) else value


def named_tokens(options: Settings) -> dict[str, Token]:
    """`bos_token` and the like, in the order in which new ones get their ids."""
    values = {key: options.values[key] for key in _ROLES if key in options.values}
    for key, value in options.values.items():
        if _is_own_role(key) and (isinstance(value, str) or (isinstance(value, dict) and "__type" in value)):
            values[key] = value
    values |= options.mapping(_OWN_ROLES)
    return {key: _token(value, key, options.source) for key, value in values.items()}


def added_tokens(checkpoint: Checkpoint, options: Settings, kind: TokenizerClass, description: Json) -> list[Json]:
    """The arguments of each `AddedToken` to add, in order. Those outside the vocabulary take the next free ids."""
    named = named_tokens(options)
    key = _EXTRA if _EXTRA in options.values or _EXTRA in options.nulls else _OLD_EXTRA
    extra = [_token(value, key, options.source) for value in options.listed(key)]
    source = f"tokenizer.json of {checkpoint.name}"
    listed = Settings(description, source).listed("added_tokens")
    in_file = [_token(value, "added_tokens", source) for value in listed]
    if _BY_ID in options.values:
        entries = options.mapping(_BY_ID).items()
        by_id = {_id(place, _BY_ID, options.source): _token(value, _BY_ID, options.source) for place, value in entries}
    else:
        # Here transformers overlooks a token that tokenizer_config.json spells as an object.
        spelt = [*map(options.values.get, _ROLES), *options.listed(_EXTRA)]
        special = {value for value in spelt if isinstance(value, str)}
        special |= {value["content"] for value in spelt if isinstance(value, dict) and value.get("__type") == _FROM_MAP}
        older = checkpoint.settings("added_tokens.json", optional=True)
        texts = [*older.values, *older.nulls]
        by_id = {older.count(text, least=0): Token(text, text in special, text not in special) for text in texts}
        for value, token in zip(listed, in_file, strict=True):
            by_id[_id(value.get("id"), "added_tokens", source)] = token

    tokens = [token for _, token in sorted(by_id.items())]
    kept = [] if kind.pipeline else in_file
    known = {token.content for token in tokens + kept}
    tokens += [token for token in dict.fromkeys([*named.values(), *extra]) if token.content not in known]
    in_roles = {token.content for token in named.values()}
    tokens = [token._replace(special=True) if token.content in in_roles else token for token in tokens]
    if kind.resets_special_tokens:
        tokens += [Token(token.content) for token in (*named.values(), *extra)]
    # Adding a token again changes its flags, but in tokenizers 0 it never ceases to be special.
    described, special = [], {token.content for token in kept if token.special}
    for token in tokens:
        if token.special:
            special.add(token.content)
        described.append(token.described() | {"special": token.content in special})
    return [token for token in described if token["content"]]


def _token(value: Any, key: str, source: str) -> Token:
    if isinstance(value, str):
        return Token(value)
    if isinstance(value, dict) and isinstance(value.get("content"), str):
        flags = {flag: value[flag] for flag in Token._fields[1:] if value.get(flag) is not None}
        if all(isinstance(flag, bool) for flag in flags.values()):
            return Token(value["content"], **{"special": False} | flags)
    raise FormatError(f"{key} in {source} has {value!r:.80}", "A token is a string, or an object with a content.")


def _id(value: Any, key: str, source: str) -> int:
    try:
        return int(value)
    except (TypeError, ValueError, OverflowError):
        raise FormatError(f"{key} in {source} has the id {value!r:.80}", "It must be an integer.") from None
