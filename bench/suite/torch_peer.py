"""A micro-benchmark under `torch.compile`."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import torch

from bench.suite import cases
from bench.suite.cases import Array, Call, Case

_TORCH = SimpleNamespace(
    **{name: getattr(torch, name) for name in ("abs", "exp", "mean", "sqrt", "square", "sum", "swapaxes", "tanh")},
    max=torch.amax,
    maximum=torch.clamp_min,
)


def _compile(function: Any) -> Any:
    """`torch.compile` with freezing, which lets inductor pack constant weights."""
    return torch.compile(function, fullgraph=True, dynamic=False, options={"freezing": True})


def _attention(xp: Any, q: Array, k: Array, v: Array) -> Array:
    return torch.nn.functional.scaled_dot_product_attention(q, k, v)


class _Module(torch.nn.Module):
    """A function with its constants as parameters, since only those are frozen."""

    def __init__(self, function: cases.Function, xp: Any, constants: dict[str, Array]) -> None:
        super().__init__()
        self.function, self.xp, self.names = function, xp, list(constants)
        for name, x in constants.items():
            self.register_parameter(name, torch.nn.Parameter(torch.from_numpy(x), requires_grad=False))

    def forward(self, *arrays: Array) -> Array:
        return self.function(self.xp, *arrays, **{name: getattr(self, name) for name in self.names})


def _scanning() -> Any:
    """A namespace whose scan is a Python loop over its compiled step. Unrolled, it takes minutes to compile."""
    steps: list[Any] = []

    def scan(step: Any, carry: Array, xs: Array) -> tuple[Array, Array]:
        if not steps:
            steps.append(_compile(step))
        ys = []
        for x in xs:
            carry, y = steps[0](carry, x)
            ys.append(y)
        return carry, torch.stack(ys)

    return SimpleNamespace(**vars(_TORCH), scan=scan)


def compiled(case: Case) -> Call:
    torch.compiler.reset()  # all cases share `forward`, whose compilations are limited, and are tried in turn
    torch.set_grad_enabled(False)
    arguments, constants = case.data()
    function = _attention if case.function is cases.attention else case.function
    if function is cases.scan_rnn:
        run = _Module(function, _scanning(), constants).forward
    else:
        run = _compile(_Module(function, _TORCH, constants))
    tensors = [torch.from_numpy(x).clone() for x in arguments.values()]
    return lambda: run(*tensors)
