"""Each field of a checkpoint's files gives what transformers gives, or is refused by name."""

import json
import shutil
from random import Random

import numpy as np
import pytest

from ge.errors import UnsupportedError
from ge.zoo import Chat, Decoder, Sampler
from tests.zoo.checkpoints import CONFIG, tensors, uncompiled_logits, write, write_json
from tests.zoo.tokenizer_variants import TEXTS, write_tokenizer

pytestmark = pytest.mark.models

PROMPT = "a variant of a variant"
MESSAGES = [
    {"role": "user", "content": TEXTS[2], "name": None},
    {"role": "assistant", "content": "hello", "reasoning": "say"},
    {"role": "user", "content": TEXTS[3]},
]


def write_family(folder, model_type, **config):
    """The same small architecture in each family."""
    weights = {name: x for name, x in tensors(np.float32).items() if model_type == "qwen3" or "_norm" not in name}
    if model_type == "qwen2":
        projections = [name for name in weights if name.endswith(("q_proj.weight", "k_proj.weight", "v_proj.weight"))]
        weights |= {name.replace(".weight", ".bias"): weights[name][:, 0].copy() for name in projections}
    return write(folder, weights, model_type=model_type, **{"architectures": None} | config)


def reference(folder):
    import torch
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


@pytest.mark.parametrize("seed", range(120))
def test_tokens_and_text_match(tmp_path, seed):
    from transformers import AutoTokenizer

    random, folder = Random(seed), tmp_path / "model"
    config = write_tokenizer(tmp_path, random)
    write_family(folder, **config)
    for name in ("model.safetensors", "config.json"):
        shutil.move(folder / name, tmp_path)
    variables = random.choice([{}, {"tools": [{"name": "é<"}]}])
    expected, chat = AutoTokenizer.from_pretrained(tmp_path), Chat(tmp_path, template_variables=variables)
    assert chat._tokenizer.named == expected.special_tokens_map
    for text in TEXTS:
        assert chat._tokenizer.encode(text, add_special_tokens=True) == expected(text)["input_ids"]
    ids = expected.apply_chat_template(MESSAGES, add_generation_prompt=True, return_dict=False, **variables)
    assert chat._encode(MESSAGES) == ids
    sentence = expected.encode(TEXTS[0])
    for tokens in (ids, sentence, random.choices(ids, k=60), random.choices(range(len(expected) + 3), k=60)):
        assert "".join(chat._tokenizer.stream(tokens)) == expected.decode(tokens, skip_special_tokens=True)


ORIGINAL = "original_max_position_embeddings"
ROPES = [
    {"rope_type": "default"},
    {"type": "linear", "factor": 3.0},
    {"type": "linear", "rope_type": "dynamic", "factor": 3.0, "alpha": 9},
    {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0},
    {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 4.0, "high_freq_factor": 1.0},
    {"type": "yarn", "factor": 4.0},
    {"type": "yarn", "factor": 0.5},
    {"rope_type": "yarn", "factor": 2.0},
]
ROPE_FIELDS = {
    "rope_theta": [50.0, 1e6],
    ORIGINAL: [16, 128],
    "attention_factor": [None, 0.7],
    "beta_fast": [0, None, 4],
    "beta_slow": [0, 2],
    "mscale": [0, 2.0],
    "mscale_all_dim": [0, 0.5],
    "truncate": [None, False, True],
}
CONFIG_FIELDS = {
    "rope_theta": [200, 5e5],
    ORIGINAL: [24, 64],
    "rms_norm_eps": [0.1],
    "hidden_act": ["swish"],
    "is_causal": [True],
    "rope_interleaved": [True],
    "attention_dropout": [0.5],
    "pretraining_tp": [2],
    "pad_token_id": [5],
    "attention_chunk_size": [4],
    "architectures": [["MistralForCausalLM"]],
    "attn_implementation": ["eager"],
    "attn_logit_softcapping": [0.5],
    "residual_multiplier": [0.5],
    "use_cache": [False],
}
WINDOW_FIELDS = {"use_sliding_window": [True], "sliding_window": [None, 4, 4, 4096], "max_window_layers": [0, 1, 2]}


def some(random, fields, share):
    return {key: random.choice(values) for key, values in fields.items() if random.random() < share}


@pytest.mark.parametrize("seed", range(120))
def test_logits_match_unless_a_layer_has_a_window(tmp_path, seed):
    import torch

    random = Random(seed)
    config = some(random, CONFIG_FIELDS, 0.5) | some(random, WINDOW_FIELDS, 0.8)
    config |= some(random, {"layer_types": [["full_attention"] * 2]}, 0.25)
    for key in random.sample(["rope_scaling", "rope_parameters"], random.choice([0, 1, 1, 1, 2])):
        config[key] = random.choice(ROPES) | some(random, ROPE_FIELDS, 0.4)
    if not config.keys() & {"rope_scaling", "rope_parameters"}:
        config["partial_rotary_factor"] = 0.5
    model = reference(write_family(tmp_path, random.choice(["llama", "qwen2", "qwen3"]), **config))
    if "sliding_attention" in getattr(model.config, "layer_types", []) and model.config.sliding_window == 4:
        with pytest.raises(UnsupportedError, match="sliding_window"):
            Decoder(tmp_path)
        return
    tokens = random.choices(range(CONFIG["vocab_size"]), k=40)
    with torch.no_grad():
        expected = model(torch.tensor([tokens])).logits[0, -1].numpy()
    np.testing.assert_allclose(uncompiled_logits(Decoder(tmp_path), tokens), expected, atol=1e-4 * abs(expected).max())


@pytest.fixture(scope="module")
def decoder(tmp_path_factory):
    return Decoder(write_family(tmp_path_factory.mktemp("llama"), "llama"))


def answer(folder, decoder):
    """The tokens of the prompt, and those of its answer with the end token."""
    chat, tokens = Chat(folder), []
    chat.decoder, sampler = decoder, chat._generation.sampler
    chat._generation.sampler = lambda logits, earlier: tokens.append(sampler(logits, earlier)) or tokens[-1]
    chat.reply(PROMPT)
    return chat._encode(chat.messages[:1]), tokens


def generated(folder, prompt, **options):
    import torch

    ids = torch.tensor([prompt])
    return reference(folder).generate(ids, attention_mask=torch.ones_like(ids), return_dict_in_generate=True, **options)


@pytest.mark.parametrize("seed", range(60))
def test_greedy_answers_match(tmp_path, decoder, seed):
    random = Random(seed)
    write_json(
        write_family(tmp_path, "llama") / "generation_config.json", {"max_new_tokens": 12, "repetition_penalty": 2}
    )
    prompt, usual = answer(tmp_path, decoder)
    fields = {
        "eos_token_id": [usual[2], usual[4:7]],
        "repetition_penalty": [2.0, 0.7],
        "no_repeat_ngram_size": [0, 1, 2, 3],
        "suppress_tokens": [[], [usual[0], 9999], usual[1:3]],
        "begin_suppress_tokens": [usual[:2]],
        "bad_words_ids": [[usual[:2], [usual[2]]], [[prompt[-1], usual[0]]], [usual[:1] * 3]],
        "min_length": [len(prompt) + 5],
        "min_new_tokens": [0, 3, 8],
        "max_new_tokens": [1, 14],
        "temperature": [0.1],
        "top_p": [0.0, 0.5],
        "typical_p": [0.2],
        "num_beams": [1],
        "length_penalty": [3.0],
        "renormalize_logits": [True],
        "presence_penalty": [2.0],
    }
    in_config, in_file = (some(random, fields, 0.4) | {"max_length": len(prompt) + n} for n in (9, 16))
    write_family(tmp_path, "llama", **{"eos_token_id": usual[1]} | in_config)
    write_json(tmp_path / "generation_config.json", in_file)
    if random.random() < 0.3:
        (tmp_path / "generation_config.json").unlink()
    assert prompt + answer(tmp_path, decoder)[1] == generated(tmp_path, prompt).sequences[0].tolist()


@pytest.mark.parametrize("seed", range(30))
def test_sampling_has_the_same_probabilities(tmp_path, decoder, seed, monkeypatch):
    fields = {
        "temperature": [0.6, 3.0],
        "top_k": [None, 0, 7],
        "top_p": [0.0, 0.9],
        "min_p": [0.02, 0.3],
        "repetition_penalty": [1.3],
        "no_repeat_ngram_size": [1],
    }
    generation = some(Random(seed), fields, 0.5) | {"do_sample": True, "max_new_tokens": 1}
    write_json(write_family(tmp_path, "llama") / "generation_config.json", generation)
    drawn = []
    monkeypatch.setattr(Sampler, "_draw", lambda self, weights: drawn.append(weights / weights.sum()) or 0)
    prompt, _ = answer(tmp_path, decoder)
    expected = generated(tmp_path, prompt, output_scores=True).scores[0][0].softmax(0).numpy()
    np.testing.assert_allclose(drawn[0][drawn[0] > 0], expected[expected > 0], rtol=1e-3)


@pytest.mark.parametrize("key", ["sliding_window", "attention_chunk_size"])
def test_a_llama_generates_the_same_tokens_within_the_window_of_its_cache(tmp_path, key):
    prompt, tokens = [5, 6, 7], []
    with pytest.raises(UnsupportedError, match=f"{key} = 6"):
        tokens.extend(Decoder(write_family(tmp_path, "llama", **{key: 6})).generate(prompt))
    found = generated(tmp_path, prompt, max_new_tokens=5, output_logits=True)
    assert tokens == found.sequences[0, 3:7].tolist()
    whole = Decoder(tmp_path)
    np.testing.assert_allclose(whole.logits(prompt + tokens[:3]), found.logits[3][0], atol=1e-4)
    assert abs(whole.logits(prompt + tokens) - found.logits[4][0].numpy()).max() > 1e-2


def test_every_generation_field_of_transformers_is_implemented_refused_or_inert():
    from transformers import GenerationConfig

    from ge.zoo import generation

    implemented = """do_sample eos_token_id max_length max_new_tokens min_length min_new_tokens no_repeat_ngram_size
        bad_words_ids suppress_tokens begin_suppress_tokens"""
    refused = {"penalty_alpha", "cache_implementation", *generation._UNSUPPORTED, *generation._UNSUPPORTED_IN_SAMPLING}
    beams = "early_stopping length_penalty diversity_penalty num_beam_groups low_memory"
    speed = """use_cache cache_config max_cache_len compile_config disable_compile continuous_batching_config
        prefill_chunk_size num_assistant_tokens num_assistant_tokens_schedule assistant_confidence_threshold
        prompt_lookup_num_tokens max_matching_ngram_size assistant_early_exit assistant_lookbehind target_lookbehind
        speculation_type"""
    others = """num_return_sequences output_attentions output_hidden_states output_scores output_logits
        return_dict_in_generate renormalize_logits remove_invalid_values pad_token_id bos_token_id
        decoder_start_token_id transformers_version _from_model_config"""
    known = {*generation._SAMPLING, *refused, *" ".join([implemented, beams, speed, others]).split()}
    assert json.loads(GenerationConfig().to_json_string(use_diff=False)).keys() - known == set()
