"""A forward and a backward pass under `torch.compile`, beside eager PyTorch. It exits with 1 on a miss.

usage: python -m bench.torch_training [--engines ge,inductor | --page PAGE]
"""

from __future__ import annotations

import argparse
import copy
import sys
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
import transformers

from bench.pytorch import relative_error
from bench.results import page
from bench.results.targets import Target
from bench.single_calls import seconds
from ge.device import host

LEAST_SPEED = 1.3  # over eager mode's
TOLERANCE = 0.1  # a rounding can flip a ReLU, which moves eager mode's own gradients by 1% from those in float64


def _models() -> Iterator[tuple[str, Any, Any, Any]]:
    """Each with its name, an input and its labels."""
    config: Any = transformers.ResNetConfig(
        layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], num_labels=100
    )
    config.problem_type = "single_label_classification"
    yield "ResNet-18", transformers.ResNetForImageClassification(config), torch.randn(8, 3, 128, 128), torch.arange(8)
    config = transformers.GPT2Config(n_layer=4, n_embd=256, n_head=4, vocab_size=5000, n_positions=128, use_cache=False)
    ids = torch.randint(5000, (8, 128))
    yield "GPT-2, 4 layers", transformers.GPT2LMHeadModel(config), ids, ids


def _step(model: Any, x: Any, labels: Any) -> Any:
    model.zero_grad()
    torch.manual_seed(0)
    model(x, labels=labels).loss.backward()
    return torch.cat([weight.grad.ravel() for weight in model.parameters()][:: len(x)])


def main() -> int:
    parser = argparse.ArgumentParser("python -m bench.torch_training", description=__doc__)
    group = parser.add_mutually_exclusive_group()
    group.add_argument("--engines", default="ge,inductor", help="the backends besides eager mode, of which ge is first")
    page.add_argument(group)
    options = parser.parse_args()
    engines, targets = options.engines.split(","), []
    warnings.filterwarnings("error", "ge leaves")
    transformers.logging.set_verbosity_error()
    torch.set_num_threads(host.thread_count())
    torch.manual_seed(0)
    for name, model, x, labels in _models():
        models = [model, *(torch.compile(copy.deepcopy(model), backend=engine) for engine in engines)]
        eager, ours, *peers = (partial(_step, each, x, labels) for each in models)
        assert relative_error(ours(), eager()) < TOLERANCE
        plain, own, *times = seconds(eager, ours, *peers)
        targets.append(Target(f"{name} vs eager", plain / own, LEAST_SPEED, detail=f"{own * 1e3:.0f} ms"))
        targets += [Target(f"{name} vs {peer}", time / own, 1) for peer, time in zip(engines[1:], times, strict=True)]
    return page.publish(options.page, "torch_training", targets)


if __name__ == "__main__":
    sys.exit(main())
