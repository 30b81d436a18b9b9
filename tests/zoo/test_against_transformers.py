import json

import numpy as np
import pytest

from ge.zoo import Chat, Decoder
from tests.zoo.checkpoints import uncompiled_logits, write_json

pytestmark = pytest.mark.models

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = [
    "Explain in detail how a compiler turns source code into machine code.",
    "Write a Python function that merges two sorted lists, and explain it.",
    "Tell a long story about a café in Zürich, and a traveller from 東京 🙂.",
]
SIZES = {
    "vocab_size": 211,
    "hidden_size": 96,
    "intermediate_size": 136,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
}
TOKENS = np.random.default_rng(0).integers(0, 211, 300).tolist()
TRAINED = {"original_max_position_embeddings": 128}


def save_random(folder, family, dtype="float32", **config):
    """The file is then given the configuration as it is spelt here, rather than as transformers would write it."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    torch.manual_seed(0)
    config = {"model_type": family, **SIZES, **config}
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**json.loads(json.dumps(config))))
    for name, parameter in model.named_parameters():  # by default biases are 0 and gains 1, which would hide faults
        parameter.data.normal_(1 if "norm" in name else 0, 0.15)
    model.to(getattr(torch, dtype)).save_pretrained(folder, max_shard_size="100KB")
    return config


def expected_logits(folder):
    import torch
    from transformers import AutoModelForCausalLM

    with torch.no_grad():
        return (
            AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)(torch.tensor([TOKENS])).logits[0].numpy()
        )


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-3 * abs(expected).max())


@pytest.mark.parametrize(
    ("family", "dtype", "config"),
    [
        ("qwen2", "float16", {"tie_word_embeddings": True}),
        ("qwen3", "bfloat16", {"head_dim": 32}),
        ("llama", "float32", {"attention_bias": True, "mlp_bias": True, "num_key_value_heads": 6}),
    ],
)
def test_compiled_logits_match(tmp_path, family, dtype, config):
    save_random(tmp_path, family, dtype, **config)
    assert (tmp_path / "model.safetensors.index.json").exists()
    decoder, expected = Decoder(tmp_path), expected_logits(tmp_path)
    for length in [1, 2, 17, 18, 19, 298, 299, 300]:
        assert_close(decoder.logits(TOKENS[:length]), expected[length - 1])


@pytest.mark.parametrize(
    ("family", "config"),
    [
        ("llama", {"num_key_value_heads": None, "rope_scaling": None, "pretraining_tp": 2}),
        ("llama", {"rope_scaling": {"type": "linear", "factor": 4.0}, "head_dim": 24}),
        ("llama", {"rope_scaling": {"type": "dynamic", "factor": 4.0}}),
        (
            "llama",
            {
                "rope_theta": 5e5,
                "rope_scaling": {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4}
                | TRAINED,
            },
        ),
        ("qwen2", {"rope_theta": 1e6, "use_sliding_window": False, "sliding_window": 8, "max_window_layers": 1}),
        ("qwen2", {"rope_theta": 1e6, "rope_scaling": {"type": "yarn", "factor": 4.0, **TRAINED}}),
        ("qwen2", {"rope_scaling": {"type": "yarn", "factor": 4.0, "mscale": 2, "mscale_all_dim": 1}}),
        ("qwen3", {"attention_bias": True, "tie_word_embeddings": True, "rms_norm_eps": 0.1}),
        (
            "qwen3",
            {
                "rope_parameters": {"rope_type": "yarn", "rope_theta": 1e3, "factor": 4.0, "attention_factor": 0.9}
                | {"beta_fast": 8, "beta_slow": 2, "truncate": False, **TRAINED}
            },
        ),
    ],
)
def test_each_spelling_and_scaling_matches(tmp_path, family, config):
    write_json(tmp_path / "config.json", save_random(tmp_path, family, **config))
    assert_close(uncompiled_logits(Decoder(tmp_path), TOKENS), expected_logits(tmp_path)[-1])


def test_smollm2_gives_the_same_64_greedy_tokens_and_the_same_text():
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(SMOLLM2)
    reference, chat = (
        AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype=torch.float32),
        Chat(SMOLLM2),
    )
    for prompt in PROMPTS:
        messages = [{"role": "user", "content": prompt}]
        ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        assert chat._encode(messages) == ids
        tokens = list(chat.decoder.generate(ids, 64))
        # If each token is the reference's best after those before it, its greedy path is the same. This takes one pass.
        with torch.no_grad():
            expected = reference(torch.tensor([ids + tokens[:-1]]), logits_to_keep=64).logits[0].argmax(-1).tolist()
        assert tokens == expected and set(chat._generation.end_tokens).isdisjoint(tokens)
    assert chat.reply(prompt, 16) == tokenizer.decode(expected[:16])
    assert "Paris" in chat.reply("What is the capital of France?", 64)
    assert chat.statistics.stop == "end_token" and chat.statistics.reused_tokens >= len(ids)
    assert chat.decoder._step.cache_info().misses == 1
