"""What int8 weights do to a language model's logits, against ONNX Runtime in float32.

usage: python -m bench.int8_error FOLDER

The folder is one that examples/llm_onnx/export.py wrote. The text is the start of Python's `help("execmodel")`.
"""

from __future__ import annotations

import sys
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from scipy.special import log_softmax
from tokenizers import Tokenizer

import ge
from bench.llm_onnx import ArrayDecoder
from bench.suite.engines import onnx_session
from ge.cli.units import size

TOKENS = 1024


def main(arguments: list[str]) -> int:
    if len(arguments) != 1 or not (path := Path(arguments[0], "model.onnx")).is_file():
        print(__doc__)
        return 2
    text = " ".join(topics["execmodel"].split())
    *tokens, last = Tokenizer.from_file(str(path.with_name("tokenizer.json"))).encode(text).ids[: TOKENS + 1]
    model, session = ge.compile(path, weight_quantization="int8"), onnx_session(str(path))
    ours = ArrayDecoder(model.run, model.inputs).read_all(tokens)
    exact = ArrayDecoder(lambda feed: session.run(None, feed), model.inputs).read_all(tokens)
    error = ours - exact
    weight_bytes = sum(x.nbytes for x in model.program.constants.values())
    print(f"{len(tokens)} tokens; the weights take {size(weight_bytes)}")
    print(f"logit error: RMS {np.sqrt(np.mean(error**2)):.3f}, largest {np.abs(error).max():.2f}")
    print(f"logits: RMS {np.sqrt(np.mean(exact**2)):.1f}, largest {np.abs(exact).max():.1f}")
    print(f"the likeliest token is the same at {np.mean(ours.argmax(1) == exact.argmax(1)):.1%} of the positions")
    for name, logits in (("float32", exact), ("int8", ours)):
        chances = log_softmax(logits, axis=1)[np.arange(len(tokens)), [*tokens[1:], last]]
        print(f"perplexity with {name}: {np.exp(-chances.mean()):.2f}")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
