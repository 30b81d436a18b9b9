"""Seeded variants of a checkpoint's tokenizer files, which often contradict each other."""

import functools
import json

from tests.zoo.checkpoints import write_json

CORPUS = ["It's 12 or  345 cafés , isn't it ?\n\nI 'm a user . We 've a tool !", "the assistant and the user say hello"]
TEXTS = [
    *CORPUS,
    " a<s>b </s> a<unk>  12<|endoftext|>e\u0301 東🙂",
    "<a> <b>  a<c>a <new> user<pad> <|padding|>\t<img> ▁<PRE>the <bos>\r\n",
]
NAMES = ["<s>", "</s>", "<unk>", "<|endoftext|>", "<a>", "<b>", "<c>", "<new>", "<pad>", "<img>", "<bos>", "user"]
ROLES = ["bos_token", "eos_token", "unk_token", "pad_token", "sep_token", "image_token"]
CLASSES = [
    *["PreTrainedTokenizerFast", "PreTrainedTokenizer", "TokenizersBackend", "BloomTokenizerFast", "GPT2Tokenizer"],
    *["LlamaTokenizer", "LlamaTokenizerFast", "CodeLlamaTokenizer", "Qwen2Tokenizer", "Qwen2TokenizerFast"],
    *["GPT2TokenizerFast", "GPTNeoXTokenizer"],
]
TEMPLATE = """{{ bos_token }}{{ pad_token }}{{ unk_token }}{{ sep_token }}{{ image_token }}{{ prefix_token }}
{% set seen = 'outer' %}
{% for m in messages %}
  {% generation %}{% set seen = 'inner' %}{{ m.role }} {{ m.content }}{% endgeneration %}{{ seen }}{{ eos_token }}
  {{- m.thinking }}{{ m.reasoning_content }}{{ 'name' in m }}
{% endfor %}
{{ tools | tojson(false, 1) }}{{ documents }}{{ add_generation_prompt }}{{ strftime_now('%z%f') | length }}
"""


@functools.cache
def _trained(style):
    from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

    if style == "bytes":
        tokenizer, alphabet = Tokenizer(models.BPE(ignore_merges=True)), pre_tokenizers.ByteLevel.alphabet()
        steps = [pre_tokenizers.Digits(True), pre_tokenizers.ByteLevel(add_prefix_space=False)]
        tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Sequence(steps), decoders.ByteLevel()
    else:
        tokenizer, alphabet = Tokenizer(models.BPE(unk_token="<unk>", byte_fallback=True)), list("<>/|")
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
        steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1)]
        tokenizer.decoder = decoders.Sequence(steps)
    special = NAMES[:3] + ([] if style == "bytes" else [f"<0x{byte:02X}>" for byte in range(256)])
    trainer = trainers.BpeTrainer(vocab_size=330, special_tokens=special, initial_alphabet=alphabet)
    tokenizer.train_from_iterator(CORPUS, trainer)
    description = json.loads(tokenizer.to_str())
    del description["added_tokens"][3:]
    if style == "unigram":
        pieces = [[text, -1.0] for text in description["model"]["vocab"]]
        description["model"] = {"type": "Unigram", "unk_id": 2, "vocab": pieces, "byte_fallback": True}
    return json.dumps(description)


def _some(random, **options):
    """About a third of the keys, each with one of its values."""
    return {key: random.choice(values) for key, values in options.items() if random.random() < 0.35}


def _flagged(random, content, *more):
    flags = ("single_word", "lstrip", "rstrip", "normalized", *more)
    return {"content": content} | {flag: random.random() < (0.6 if flag == "special" else 0.25) for flag in flags}


def _special_tokens(random, **marker):
    def token():
        name = random.choice(NAMES)
        return random.choice([name, name, _flagged(random, name) | marker])

    lists = [random.sample(NAMES, 2), []]
    return _some(random, **{role: [token(), token(), None] for role in ROLES}) | _some(
        random, additional_special_tokens=lists, extra_special_tokens=[*lists, {}, {"image_token": "<img>"}]
    )


def _description(random, style):
    description = json.loads(_trained(style))
    size = len(description["model"]["vocab"])
    for place, name in enumerate(random.sample(NAMES[3:-1], random.randrange(4))):
        description["added_tokens"].append({"id": size + place, **_flagged(random, name, "special")})
    parts = [{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    pair = [*parts, {"Sequence": {"id": "B", "type_id": 1}}]
    start = {"<s>": {"id": "<s>", "ids": [0], "tokens": ["<s>"]}}
    padding = {"strategy": {"Fixed": 99}, "direction": "Left", "pad_id": 0, "pad_type_id": 0, "pad_token": "<pad>"}
    return description | _some(
        random,
        post_processor=[{"type": "TemplateProcessing", "single": parts, "pair": pair, "special_tokens": start}],
        truncation=[{"max_length": 4, "stride": 0, "strategy": "LongestFirst", "direction": "Right"}],
        padding=[padding],
    )


def write_tokenizer(folder, random):
    """Writes the files, and gives the keys that config.json is to have."""
    style = random.choice(["bytes", "bytes", "pieces", "pieces", "pieces", "unigram"])
    description = _description(random, style)
    classes, families = (
        (CLASSES[:4], ["llama"]) if style == "unigram" else (CLASSES, ["llama", "llama", "qwen2", "qwen3"])
    )
    switches = ["legacy", "add_prefix_space", "add_bos_token", "add_eos_token", "split_special_tokens"]
    switches += ["clean_up_tokenization_spaces", "fix_mistral_regex", "use_default_system_prompt"]
    switches += ["clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output"]
    config = _special_tokens(random, __type="AddedToken") | _some(random, **dict.fromkeys(switches, (True, False)))
    config |= _some(random, model_max_length=[3], model_specific_special_tokens=[{"image_token": "<c>"}])
    if random.random() < 0.85:
        config["tokenizer_class"] = random.choice(classes)
        config |= _some(random, auto_map=[{"AutoProcessor": "own.Processor"}])
    later = {name: 400 + place for place, name in enumerate(random.sample(NAMES, 2))}
    if random.random() < 0.5:
        tokens = {token["id"]: token["content"] for token in description["added_tokens"] if random.random() < 0.9}
        tokens |= {place: name for name, place in later.items()}
        as_in_file = {
            token["id"]: {k: v for k, v in token.items() if k != "id"} for token in description["added_tokens"]
        }
        config["added_tokens_decoder"] = {
            place: random.choice([as_in_file.get(place, {"content": name}), _flagged(random, name, "special")])
            for place, name in tokens.items()
        }
    named = {"default": "named" + TEMPLATE, "tool_use": "tool" + TEMPLATE}
    listed = [{"name": name, "template": template} for name, template in named.items()]
    config["chat_template"] = random.choice([TEMPLATE, named, listed, listed[:1]])

    files = {"tokenizer": description, "tokenizer_config": config}
    files |= _some(random, added_tokens=[later], chat_template=[{"chat_template": "for processors only"}])
    if random.random() < 0.6:
        files["special_tokens_map"] = _special_tokens(random)
    for name, values in files.items():
        write_json(folder / f"{name}.json", values)
    (folder / "additional_chat_templates").mkdir()
    others = ["additional_chat_templates/default", "additional_chat_templates/tool_use"]
    for name in random.choice([[], [], ["chat_template", *random.sample(others, random.randrange(3))]]):
        (folder / f"{name}.jinja").write_text(name + TEMPLATE, newline=random.choice(["\n", "\r\n"]))
    return {"model_type": random.choice(families)} | _some(random, tokenizer_class=classes)
