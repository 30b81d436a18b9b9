"""examples/embed.py on its real weights, against ONNX Runtime on the published export of the same model."""

import os
import subprocess
import sys

import numpy as np
import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

pytestmark = pytest.mark.models

SENTENCES = ["A cat sits on the mat.", "Shares fell on Monday.", "A kitten is lying on a rug.", "A dog runs outside."]


@pytest.fixture(scope="module")
def embed():
    """Imported late, so that the other tests are collected without the `examples` extra."""
    from examples import embed

    return embed


@pytest.fixture(scope="module")
def encode(embed):
    return embed.make_encoder(embed.load_weights())


@pytest.fixture(scope="module")
def check(encode):
    import onnxruntime
    from huggingface_hub import hf_hub_download

    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])

    def check(ids, mask, compared=...):
        (tokens,) = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)})
        means = np.array([states[kept == 1].mean(axis=0) for states, kept in zip(tokens, mask, strict=True)])
        embeddings = means / np.linalg.norm(means, axis=1, keepdims=True)
        result = encode(ids, mask)
        np.testing.assert_allclose(result["tokens"][compared], tokens[compared], rtol=1e-5, atol=1e-4, strict=True)
        np.testing.assert_allclose(result["embeddings"], embeddings, rtol=0, atol=1e-4, strict=True)
        assert encode.cache_info().misses == 1

    return check


@pytest.mark.parametrize(
    "lengths", [[1], [16], [128], [512], [1, 1], [7, 3, 5], [64, 9, 33, 64, 2, 50, 17, 63], [130, 512]], ids=str
)
def test_one_compilation_matches_onnxruntime_at_every_size(check, lengths):
    mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
    check(np.random.default_rng(0).integers(1000, 30000, mask.shape) * mask, mask)


def test_real_text_matches_onnxruntime(embed, check):
    check(*embed.tokenize([*SENTENCES, "Grüße aus 東京!", " ".join(SENTENCES * 20)]))


def test_an_empty_sentence_matches_onnxruntime(embed, check):
    # The unused states of its padding are ill-conditioned: in float32, both engines are about 1e-4 from float64.
    ids, mask = embed.tokenize(["", " ".join(SENTENCES * 20)])
    check(ids, mask, compared=mask == 1)


def test_no_task_runs_on_the_host(embed, encode):
    tasks = encode.compile(*embed.tokenize(SENTENCES)).report()["tasks"]
    assert {task["unit"] for task in tasks} == {"cube", "vector"}


def test_sentences_are_padded_to_the_longest_and_cut_at_256_tokens(embed):
    ids, mask = embed.tokenize(["hello", "hello world"])
    assert ids.tolist() == [[101, 7592, 102, 0], [101, 7592, 2088, 102]]
    assert mask.tolist() == [[1, 1, 1, 0], [1, 1, 1, 1]]
    assert embed.tokenize(["hello " * 600])[0].tolist() == [[101, *[7592] * 254, 102]]


@pytest.mark.parametrize("from_folder", [False, True])
def test_the_command_ranks_by_meaning(embed, from_folder):
    options = ["--model", embed.model_file("model.safetensors", None).parent] if from_folder else []
    embed.model_file("tokenizer.json", None)
    shown = subprocess.check_output([sys.executable, embed.__file__, *options, *SENTENCES], text=True)
    ranked = [line.split(maxsplit=1)[1] for line in shown.splitlines()[1:]]
    assert ranked == [SENTENCES[2], SENTENCES[3], SENTENCES[1]]


def test_one_sentence_is_too_few(embed, capsys):
    with pytest.raises(SystemExit, match="2"):
        embed.main(SENTENCES[:1])
    assert "at least two sentences" in capsys.readouterr().err


def test_each_missing_or_wrong_file_is_named(embed, tmp_path, capsys):
    from safetensors.numpy import save_file

    def complaint():
        assert embed.main(["--model", str(tmp_path), *SENTENCES]) == 1
        return capsys.readouterr().err

    tokenizer, weights = tmp_path / "tokenizer.json", tmp_path / "model.safetensors"
    assert "has no tokenizer.json" in complaint()
    tokenizer.write_text("{")
    assert f"cannot read {tokenizer}" in complaint()
    tokenizer.write_bytes(embed.model_file("tokenizer.json", None).read_bytes())
    assert "has no model.safetensors" in complaint()
    weights.write_text("cut short")
    assert f"cannot read {weights}" in complaint()
    save_file({"weight": np.zeros(3, np.float32)}, weights)
    assert "is not a BERT encoder" in complaint()


def test_a_missing_extra_says_how_to_install_it(embed):
    script = (
        f"import runpy, sys; sys.modules['tokenizers'] = None; runpy.run_path({embed.__file__!r}, None, '__main__')"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 1
    assert 'pip install ".[examples]"' in done.stderr
    assert "Traceback" not in done.stderr
