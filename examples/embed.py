"""Rank sentences by their similarity to the first, with all-MiniLM-L6-v2 written as one @ge.jit function.

    python examples/embed.py "A cat sits on the mat." "Shares fell on Monday." "A kitten is lying on a rug."

The model is downloaded from Hugging Face on first use, unless --model names a folder that holds it.
"""

from __future__ import annotations

import argparse
import math
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy import ndarray

import ge
from ge.es_api import es_all as es

try:
    import tokenizers
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError
    from safetensors import SafetensorError
    from safetensors.numpy import load_file
except ImportError as error:
    if __name__ != "__main__":
        raise
    sys.exit(f'error: {error}\n  Install the packages that the examples need: pip install ".[examples]"')

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
LAYERS, HEADS, WIDTH = 6, 12, 384
MAX_TOKENS = 256  # where the model's authors cut a text; the encoder itself takes up to 512


def make_encoder(weights: Mapping[str, ndarray], **options: Any) -> Any:
    """The model as a function of token ids and their mask, both [batch, length]. It compiles once for all sizes."""

    def dense(x: ndarray, name: str) -> ndarray:
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def layer_norm(x: ndarray, name: str) -> ndarray:
        x = x - x.mean(axis=-1, keepdims=True)
        x = x / np.sqrt((x * x).mean(axis=-1, keepdims=True) + 1e-12)
        return x * weights[f"{name}.LayerNorm.weight"] + weights[f"{name}.LayerNorm.bias"]

    @ge.jit(dynamic={"ids": {0: "batch", 1: "length"}, "mask": {0: "batch", 1: "length"}}, **options)
    def encode(ids: ndarray, mask: ndarray) -> dict[str, ndarray]:
        batch, length = ids.shape
        is_token = mask != 0
        x = weights["embeddings.word_embeddings.weight"][ids]
        x = x + weights["embeddings.position_embeddings.weight"][np.arange(length)]
        x = layer_norm(x + weights["embeddings.token_type_embeddings.weight"][0], "embeddings")

        for layer in (f"encoder.layer.{number}" for number in range(LAYERS)):
            q, k, v = (
                dense(x, f"{layer}.attention.self.{part}").reshape(batch, length, HEADS, WIDTH // HEADS).swapaxes(1, 2)
                for part in ("query", "key", "value")
            )
            scores = q @ k.swapaxes(2, 3) * (1 / math.sqrt(WIDTH // HEADS))
            scores = np.where(is_token[:, None, None, :], scores, -np.inf)
            attention = np.exp(scores - scores.max(axis=-1, keepdims=True))
            attention = attention / attention.sum(axis=-1, keepdims=True)
            context = (attention @ v).swapaxes(1, 2).reshape(batch, length, WIDTH)
            x = layer_norm(x + dense(context, f"{layer}.attention.output.dense"), f"{layer}.attention.output")
            hidden = es.Gelu(dense(x, f"{layer}.intermediate.dense"))
            x = layer_norm(x + dense(hidden, f"{layer}.output.dense"), f"{layer}.output")

        mean = (x * is_token[:, :, None]).sum(axis=1) / is_token.sum(axis=1, keepdims=True, dtype=x.dtype)
        return {"tokens": x, "embeddings": mean / np.linalg.norm(mean, axis=-1, keepdims=True)}

    return encode


def model_file(name: str, folder: Path | None) -> Path:
    """The file `name` in `folder`, or else in the model's repository."""
    if folder is None:
        try:
            return Path(hf_hub_download(MODEL, name))
        except (OSError, EntryNotFoundError) as error:
            raise ge.GEError(f"cannot download {name} of {MODEL}: {error}", "Retry, or pass --model FOLDER.") from None
    if not (folder / name).is_file():
        raise ge.GEError(f"{folder} has no {name}", f"Copy it from {MODEL}, or leave out --model to download it.")
    return folder / name


def load_weights(folder: Path | None = None) -> dict[str, ndarray]:
    path, remedy = model_file("model.safetensors", folder), f"Use the file from {MODEL}."
    try:
        weights = load_file(path)
    except (OSError, SafetensorError) as error:
        raise ge.GEError(f"cannot read {path}: {error}", remedy) from None
    widths = [len(array) for name, array in weights.items() if name.endswith(".attention.self.query.bias")]
    if widths != [WIDTH] * LAYERS or "embeddings.word_embeddings.weight" not in weights:
        raise ge.GEError(f"{path} is not a BERT encoder with {LAYERS} layers of width {WIDTH}", remedy)
    for name, array in weights.items():
        weights[name] = final = array.copy()
        final.flags.writeable = False  # so it is packed once, and not read as it lies at each call
    return weights


def tokenize(sentences: Sequence[str], folder: Path | None = None) -> tuple[ndarray, ndarray]:
    """Token ids and their mask, padded to the longest sentence."""
    path = model_file("tokenizer.json", folder)
    try:
        tokenizer: Any = tokenizers.Tokenizer.from_file(str(path))
    except Exception as error:  # before version 1, tokenizers raises nothing more specific
        raise ge.GEError(f"cannot read {path}: {error}", f"Use the file from {MODEL}.") from None
    # The file's own settings would cut and pad every sentence to 128 tokens.
    if hasattr(tokenizer, "compile"):  # since version 1
        tokenizer.padding, tokenizer.truncation = tokenizers.Padding(), tokenizers.Truncation(MAX_TOKENS)
        tokenizer = tokenizer.compile()
    else:
        tokenizer.enable_padding()
        tokenizer.enable_truncation(MAX_TOKENS)
    encodings = tokenizer.encode_batch(sentences)
    return np.array([each.ids for each in encodings]), np.array([each.attention_mask for each in encodings])


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sentences", nargs="*", metavar="SENTENCE", help="a query, then the sentences to rank")
    parser.add_argument("--model", type=Path, metavar="FOLDER", help="holds model.safetensors and tokenizer.json")
    options = parser.parse_args(arguments)
    if len(options.sentences) < 2:
        parser.error("give at least two sentences, each in quotes: a query, then those to rank")
    try:
        ids, mask = tokenize(options.sentences, options.model)
        embeddings = make_encoder(load_weights(options.model))(ids, mask)["embeddings"]
    except ge.GEError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    query, *others = options.sentences
    print(f"Cosine similarity to: {query}")
    for similarity, sentence in sorted(zip(embeddings[1:] @ embeddings[0], others, strict=True), reverse=True):
        print(f"{similarity:7.3f}  {sentence}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
