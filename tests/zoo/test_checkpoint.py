import json
import sys

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import ge
from ge.zoo import Decoder
from ge.zoo.checkpoint import Checkpoint, read_safetensors
from tests.zoo import checkpoints
from tests.zoo.checkpoints import uncompiled_logits, write, write_json

INDEX = "model.safetensors.index.json"


def refusal(model, **options):
    with pytest.raises(ge.GEError) as caught:
        Decoder(model, **options)
    return str(caught.value)


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_array_equal(found[name], array, strict=True)


def shard(folder, tensors):
    (folder / "model.safetensors").unlink()
    places = {name: f"model-{number % 3}.safetensors" for number, name in enumerate(tensors)}
    for file in set(places.values()):
        save_file({name: tensors[name] for name in tensors if places[name] == file}, folder / file, {"format": "pt"})
    write_json(folder / INDEX, {"metadata": {}, "weight_map": places})


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16, np.float32])
def test_whole_and_sharded_files_are_read(tmp_path, dtype):
    tensors = checkpoints.tensors(dtype)
    assert_same(Checkpoint(write(tmp_path, tensors)).tensors(), tensors)
    shard(tmp_path, tensors)
    assert_same(Checkpoint(tmp_path).tensors(), tensors)


def test_a_header_without_padding_gives_aligned_tensors(tmp_path):
    header = b'{"x": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}}'
    assert len(header) % 4
    (tmp_path / "file").write_bytes(len(header).to_bytes(8, "little") + header + np.float32([1, 2]).tobytes())
    x = read_safetensors(tmp_path / "file")["x"]
    assert x.flags.aligned and x.tolist() == [1, 2]


def test_a_bom_crlf_and_old_spellings_change_nothing(tmp_path):
    new = write(tmp_path / "new", rope_parameters={"rope_type": "linear", "factor": 2, "rope_theta": 500})
    tensors = {name.removeprefix("model."): array for name, array in checkpoints.tensors().items()}
    tensors["layers.0.self_attn.rotary_emb.inv_freq"] = np.ones(4, np.float32)
    tensors["lm_head.weight"] = tensors.pop("embed_tokens.weight")
    old = write(tmp_path / "old", tensors, rope_scaling={"type": "linear", "factor": 2.0}, rope_theta=500.0)
    (old / "config.json").write_text((old / "config.json").read_text(), encoding="utf-8-sig", newline="\r\n")
    first, second, unscaled = (uncompiled_logits(Decoder(x), range(9)) for x in (new, old, write(tmp_path)))
    np.testing.assert_array_equal(first, second)
    assert abs(first - unscaled).max() > 0.01


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "gpt2"}, "model_type = 'gpt2'"),
        ({"model_type": "qwen3_moe"}, "Supported: llama, qwen2, qwen3"),
        ({"model_type": None}, "model_type in config.json"),
        ({"architectures": ["OwnForCausalLM"], "auto_map": {"AutoModel": "own.Own"}}, "OwnForCausalLM"),
        ({"hidden_act": "gelu"}, "hidden_act = 'gelu'"),
        ({"use_sliding_window": True, "sliding_window": 299, "max_window_layers": 1}, "use_sliding_window"),
        ({"layer_types": ["full_attention", "sliding_attention"]}, "layer_types"),
        ({"quantization_config": {"quant_method": "awq"}}, "quantization_config"),
        ({"is_causal": False}, "is_causal"),
        ({"per_layer_config": {"1": {"rms_norm_eps": 0.1}}}, "per_layer_config"),
        ({"transformers_weights": "other.safetensors"}, "transformers_weights"),
        ({"partial_rotary_factor": 0.5, "rope_scaling": {"type": "yarn"}}, "partial_rotary_factor"),
        ({"rope_parameters": {"partial_rotary_factor": 0.5, "type": "yarn"}}, "partial_rotary_factor"),
        ({"rope_scaling": {"type": "longrope"}}, "'longrope'"),
        ({"rope_scaling": {"rope_type": "llama3"}}, "factor in config.json"),
        ({"rope_scaling": "yarn"}, "rope_scaling"),
        ({"rope_theta": "big"}, "rope_theta"),
        ({"hidden_size": None}, "hidden_size in config.json"),
        ({"num_attention_heads": 0}, "num_attention_heads"),
        ({"num_key_value_heads": 3}, "a divisor"),
        ({"head_dim": 7}, "even size"),
        ({"tie_word_embeddings": "yes"}, "true or false"),
        ({"tie_word_embeddings": False}, "no tensor lm_head.weight"),
        ({"attention_bias": True}, "no tensor layers.0.self_attn.q_proj.bias"),
        ({"num_hidden_layers": 10**9}, "no tensor layers.2."),
        ({"num_hidden_layers": 1}, "has a tensor layers.1."),
        ({"intermediate_size": 41}, "has shape (40, 24), and should have (41, 24)"),
    ],
)
def test_an_unsupported_or_wrong_configuration_is_named(tmp_path, config, message):
    assert message in refusal(write(tmp_path, **config))


def test_an_adapter_is_not_ignored(tmp_path):
    write_json(write(tmp_path) / "adapter_config.json", {"peft_type": "LORA"})
    assert "adapter_config.json" in refusal(tmp_path)


@pytest.mark.parametrize("length", [0, -1, 301, 2.5])
def test_the_context_length_is_within_the_models(tmp_path, length):
    assert f"context_length is {length}" in refusal(write(tmp_path), context_length=length)


def test_each_missing_or_damaged_file_is_named(tmp_path):
    assert "there is no folder" in refusal(tmp_path / "absent")
    assert "there is no folder" in refusal("./absent")
    assert "is not a path" in refusal(None)
    assert "has no config.json" in refusal(tmp_path)
    config, weights = tmp_path / "config.json", tmp_path / "model.safetensors"
    for contents, message in [(b"{", "not valid JSON"), (b"[]", "not a JSON object"), (b"\xff", "not UTF-8")]:
        config.write_bytes(contents)
        assert message in refusal(tmp_path)
    assert "is not a folder" in refusal(config)

    whole = (write(tmp_path) / weights.name).read_bytes()
    for contents in [b"", whole[:5], whole[:100], whole[:-1], b"version https://git-lfs.github.com/spec/v1\n"]:
        weights.write_bytes(contents)
        assert "cut short" in refusal(tmp_path)
    save_file({"x": np.zeros(2, np.int8)}, weights)
    assert "has dtype I8" in refusal(tmp_path)

    shard(tmp_path, checkpoints.tensors())
    (tmp_path / "model-1.safetensors").unlink()
    assert "has no model-1.safetensors" in refusal(tmp_path)
    (tmp_path / INDEX).write_text(json.dumps({"weight_map": {"x": "../elsewhere.safetensors"}}))
    assert "must name files beside it" in refusal(tmp_path)
    (tmp_path / INDEX).unlink()
    assert "Only safetensors" in refusal(tmp_path)


def test_a_name_is_fetched_file_by_file_and_a_failure_is_explained(tmp_path, monkeypatch):
    from huggingface_hub.errors import LocalEntryNotFoundError

    def download(repository, name):
        if repository == "some/gated":
            raise OSError("401 Client Error\nand much more")
        if repository == "some/model" and (tmp_path / name).exists():
            return str(tmp_path / name)
        raise LocalEntryNotFoundError("not cached") from ConnectionError("no network")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    shard(write(tmp_path), checkpoints.tensors())
    assert_same(Checkpoint("some/model").tensors(), checkpoints.tensors())
    assert "config.json cannot be downloaded: no network" in refusal("some/other")
    assert "cannot be downloaded: 401 Client Error\n  at" in refusal("some/gated")
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    assert 'pip install ".[chat]"' in refusal("some/model")
