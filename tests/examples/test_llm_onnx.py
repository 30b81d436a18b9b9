"""examples/llm_onnx on SmolLM2's real weights, against transformers in float32 and ONNX Runtime on the same file."""

import itertools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ge
from examples.llm_onnx import generate

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

pytestmark = pytest.mark.models

FOLDER = Path(__file__).parents[2] / "examples/llm_onnx"
PROMPTS = [
    "Explain why the sky is blue.",
    "Write a Python function that merges two sorted lists, and explain it.",
    "Tell a long story that uses these words: " + "lighthouse, storm, keeper, letter, harbour, gull, " * 9,
]
COUNT = 64


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llm_onnx")
    environment = {**os.environ, "PYTHON": sys.executable, "OUTPUT_DIR": str(folder)}
    done = subprocess.run([FOLDER / "run.sh", "--max-tokens", "12"], capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Paris" in done.stdout and "tokens/s" in done.stderr
    return folder


def test_greedy_tokens_equal_those_of_transformers(output):
    """One pass shows transformers' choice after each of our tokens. If all agree, its own generation is the same."""
    import torch
    import transformers

    from examples.llm_onnx.export import MODEL

    tokenizer = transformers.AutoTokenizer.from_pretrained(output)
    oracle = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    with generate.device(), generate.Decoder(output / "model.om", 512) as decoder:
        for text in PROMPTS:
            chat = [{"role": "user", "content": text}]
            prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
            tokens = list(itertools.islice(decoder.generate(prompt), COUNT))
            with torch.no_grad():
                logits = oracle(torch.tensor([prompt + tokens[:-1]]), logits_to_keep=COUNT).logits
            assert tokens == logits[0].argmax(-1).tolist()
    assert len(prompt) > generate.PIECE


def test_one_program_serves_every_batch_and_length(output):
    import onnxruntime

    model, session = ge.load(output / "model.om"), onnxruntime.InferenceSession(output / "model.onnx")
    rng = np.random.default_rng(0)
    for batch, length, past in [(1, 16, 0), (1, 1, 0), (1, 1, 16), (3, 5, 9), (2, 7, 0), (2, 1, 1)]:
        mask = (np.arange(past + length) >= np.arange(batch)[:, None]).astype(np.int64)  # padded on the left
        arrays = [rng.integers(1000, size=(batch, length)), mask, np.maximum(mask.cumsum(1) - 1, 0)[:, past:].copy()]
        arrays += [rng.standard_normal((batch, x.shape[1], past, x.shape[3]), np.float32) for x in model.inputs[3:]]
        feed = {spec.name: array for spec, array in zip(model.inputs, arrays, strict=True)}
        for got, want in zip(model.run(feed), session.run(None, feed), strict=True):
            np.testing.assert_allclose(got, want, rtol=0, atol=1e-3 * np.abs(want).max(), strict=True)
    assert not model.variants
    assert all(task.unit != "host" for task in model.program.tasks)
