"""Write a Hugging Face decoder, such as SmolLM2 or Qwen, to a folder as model.onnx, with its tokenizer beside it.

One graph reads a prompt and decodes. Its inputs are `input_ids`, `attention_mask`, `position_ids` and each layer's past
keys and values, which may be empty. Its outputs are `logits` and those keys and values with the new ones appended.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

try:
    import torch
    import transformers
except ImportError as error:
    if __name__ != "__main__":
        raise
    sys.exit(f"error: {error}\n  Install the packages that this example needs: pip install torch 'transformers>=5'")

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


class FlatDecoder(torch.nn.Module):
    """ONNX knows only tensors, so the cache object is made from them and taken apart again."""

    def __init__(self, decoder: Any) -> None:
        super().__init__()
        self.decoder = decoder

    def forward(self, ids: Any, mask: Any, positions: Any, *past: Any) -> list[Any]:
        cache = transformers.DynamicCache(zip(past[::2], past[1::2], strict=True))
        results = [self.decoder(ids, mask, positions, cache, use_cache=True).logits]
        for layer in cache.layers:
            results += [layer.keys, layer.values]
        return results


def write_onnx(decoder: Any, path: Path) -> None:
    config, batch, length, past = decoder.config, 2, 3, 5  # sizes of 0 or 1 would be traced as special cases
    head_size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    caches = [f"{layer}.{kind}" for layer in range(config.num_hidden_layers) for kind in ("key", "value")]
    samples = (
        torch.zeros(batch, length, dtype=torch.int64),
        torch.ones(batch, past + length, dtype=torch.int64),
        torch.arange(past, past + length).repeat(batch, 1),
        *(torch.zeros(batch, config.num_key_value_heads, past, head_size) for _ in caches),
    )
    inputs = {"input_ids": {1: "length"}, "attention_mask": {1: "total_length"}, "position_ids": {1: "length"}}
    inputs |= {f"past_key_values.{name}": {2: "past_length"} for name in caches}
    outputs = {"logits": {1: "length"}} | {f"present.{name}": {2: "total_length"} for name in caches}
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            FlatDecoder(decoder).eval(),
            samples,
            str(path),
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes={name: {0: "batch", **axes} for name, axes in (inputs | outputs).items()},
            opset_version=17,
            dynamo=False,  # the newer exporter's graph works too, but takes minutes to make
        )


def export(model: str, folder: Path) -> Path:
    decoder = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as staging:  # so that an interrupted export leaves no model
        transformers.AutoTokenizer.from_pretrained(model).save_pretrained(staging)
        write_onnx(decoder, Path(staging, "model.onnx"))
        for file in sorted(Path(staging).iterdir(), key=lambda file: file.name == "model.onnx"):
            file.replace(folder / file.name)
    return folder / "model.onnx"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default=MODEL, help="a Hugging Face name or a folder (default: %(default)s)")
    options = parser.parse_args()
    try:
        print(f"wrote {export(options.model, options.folder)}")
    except (OSError, ValueError) as error:
        sys.exit(f"error: cannot export {options.model}: {error}")


if __name__ == "__main__":
    main()
