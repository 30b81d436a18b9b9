"""Gradients and batching, against `jax.jit` of the same transformation. It exits with 1 on a miss.

usage: python -m bench.transformations [-k PATTERN | --page PAGE]

Each program is written once, for `xp`, which is NumPy or `jax.numpy`, and `tool`, which is `ge` or `jax`. A loop is
Python's for ge, and a scan for JAX. Memory is the workspace that each compiler plans.
"""

from __future__ import annotations

import argparse
import itertools
import re
import statistics
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table

import ge
from bench.results import page
from bench.results.targets import Target, worst_and_misses
from bench.single_calls import seconds

LEAST_MEAN, LEAST_SPEED = 1.5, 0.9
Program = Callable[[Any, Any], tuple[Callable[..., Any], tuple[Any, ...]]]  # it gives a function and its arguments
PROGRAMS: dict[str, Program] = {}


def program(function: Program) -> Program:
    return PROGRAMS.setdefault(function.__name__.replace("_", " "), function)


def noise(*shape: int, scale: float = 1, dtype: Any = np.float32) -> Any:
    return (np.random.default_rng(shape).normal(size=shape) * scale).astype(dtype)


def labels(count: int, classes: int) -> Any:
    return np.random.default_rng(0).integers(classes, size=count)


def iterate(xp: Any, step: Callable[[Any, Any], Any], state: Any, rows: Any) -> Any:
    if xp is jnp:
        return jax.lax.scan(lambda state, row: (step(state, row), None), state, rows)[0]
    for row in rows:
        state = step(state, row)
    return state


def cross_entropy(xp: Any, logits: Any, wanted: Any) -> Any:
    shifted = logits - logits.max(-1, keepdims=True)
    return xp.mean(xp.log(xp.exp(shifted).sum(-1)) - shifted[xp.arange(len(wanted)), wanted])


def mlp_loss(xp: Any, layers: Any, x: Any, wanted: Any) -> Any:
    for w, b in layers[:-1]:
        x = xp.maximum(x @ w + b, 0)
    return cross_entropy(xp, x @ layers[-1][0] + layers[-1][1], wanted)


def mlp_weights(*sizes: int) -> Any:
    return [(noise(m, n, scale=m**-0.5), noise(n, scale=0.1)) for m, n in itertools.pairwise(sizes)]


@program
def logistic_regression(xp: Any, tool: Any) -> Any:
    def loss(w: Any, x: Any, y: Any) -> Any:
        return xp.mean(xp.logaddexp(0, -y * (x @ w))) + 1e-3 * w @ w

    return tool.value_and_grad(loss), (noise(64), noise(50_000, 64, scale=0.1), np.sign(noise(50_000)))


@program
def mlp(xp: Any, tool: Any) -> Any:
    return tool.grad(partial(mlp_loss, xp)), (mlp_weights(784, 512, 256, 10), noise(256, 784), labels(256, 10))


@program
def per_example_gradients(xp: Any, tool: Any) -> Any:
    def norm(layers: Any, x: Any, wanted: Any) -> Any:
        slopes = tool.grad(partial(mlp_loss, xp))(layers, x[None], wanted[None])
        return sum(xp.sum(w * w) + xp.sum(b * b) for w, b in slopes), slopes[-1]

    return tool.vmap(norm, (None, 0, 0)), (mlp_weights(128, 128, 10), noise(256, 128), labels(256, 10))


@program
def hessian_vector_product(xp: Any, tool: Any) -> Any:
    def product(layers: Any, x: Any, y: Any) -> Any:
        def loss(layers: Any) -> Any:
            h = x
            for w, b in layers:
                h = xp.tanh(h @ w + b)
            return xp.mean((h - y) ** 2)

        return tool.jvp(tool.grad(loss), (layers,), (layers,))[1]

    return product, (mlp_weights(128, 256, 256, 16), noise(256, 128), noise(256, 16))


@program
def transformer_block(xp: Any, tool: Any) -> Any:
    def normalised(x: Any) -> Any:
        centred = x - x.mean(-1, keepdims=True)
        return centred / xp.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-5)

    def loss(weights: Any, x: Any) -> Any:
        mix, out, up, down = weights
        q, k, v = (normalised(x) @ mix).reshape(*x.shape[:2], 3, 4, 64).transpose(2, 0, 3, 1, 4)
        scores = q @ k.swapaxes(-1, -2) / 8
        e = xp.exp(scores - scores.max(-1, keepdims=True))
        x = x + (e / e.sum(-1, keepdims=True) @ v).transpose(0, 2, 1, 3).reshape(x.shape) @ out
        h = normalised(x) @ up
        return xp.mean((x + (0.5 * h * (1 + xp.tanh(0.8 * (h + 0.044715 * h**3)))) @ down) ** 2)

    shapes = (256, 768), (256, 256), (256, 1024), (1024, 256)
    return tool.grad(loss), ([noise(*shape, scale=0.05) for shape in shapes], noise(8, 128, 256))


@program
def cnn(xp: Any, tool: Any) -> Any:
    def convolved(x: Any, w: Any) -> Any:
        if xp is jnp:
            return jax.lax.conv_general_dilated(x, w, (1, 1), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC"))
        return np.einsum("nhwcij,ijco->nhwo", np.lib.stride_tricks.sliding_window_view(x, (3, 3), (1, 2)), w)

    def loss(weights: Any, x: Any, wanted: Any) -> Any:
        for w in weights[:2]:
            x = xp.tanh(convolved(x, w))
            x = x.reshape(len(x), x.shape[1] // 2, 2, x.shape[2] // 2, 2, -1).max((2, 4))
        return cross_entropy(xp, x.reshape(len(x), -1) @ weights[2], wanted)

    weights = noise(3, 3, 3, 32, scale=0.2), noise(3, 3, 32, 64, scale=0.05), noise(6 * 6 * 64, 10, scale=0.02)
    return tool.grad(loss), (weights, noise(64, 30, 30, 3), labels(64, 10))


@program
def lstm(xp: Any, tool: Any) -> Any:
    def loss(weights: Any, xs: Any) -> Any:
        def step(state: Any, x: Any) -> Any:
            i, f, o, g = xp.split(x @ weights[0] + state[0] @ weights[1] + weights[2], 4, -1)
            cell = state[1] / (1 + xp.exp(-f)) + xp.tanh(g) / (1 + xp.exp(-i))
            return xp.tanh(cell) / (1 + xp.exp(-o)), cell

        return xp.sum(iterate(xp, step, (xp.zeros((32, 128), np.float32), xp.zeros((32, 128), np.float32)), xs)[0] ** 2)

    return tool.grad(loss), ((noise(64, 512, scale=0.1), noise(128, 512, scale=0.1), noise(512)), noise(100, 32, 64))


@program
def embeddings(xp: Any, tool: Any) -> Any:
    def loss(table: Any, pairs: Any, signs: Any) -> Any:
        return xp.mean(xp.logaddexp(0, -signs * xp.sum(table[pairs[0]] * table[pairs[1]], -1)))

    return tool.grad(loss), (
        noise(20_000, 64, scale=0.2),
        labels(40_000, 20_000).reshape(2, -1),
        np.sign(noise(20_000)),
    )


@program
def gaussian_process(xp: Any, tool: Any) -> Any:
    def evidence(logs: Any, x: Any, y: Any) -> Any:
        scaled = x / xp.exp(logs[2:])
        k = xp.exp(logs[0] - 0.5 * xp.sum((scaled[:, None] - scaled) ** 2, -1)) + xp.exp(logs[1]) * xp.eye(len(x))
        return 0.5 * y @ xp.linalg.solve(k, y) + xp.sum(xp.log(xp.diagonal(xp.linalg.cholesky(k))))

    return tool.value_and_grad(evidence), (np.zeros(6), noise(400, 4, dtype=float), noise(400, dtype=float))


@program
def heat_equation(xp: Any, tool: Any) -> Any:
    def misfit(k: Any, u: Any) -> Any:
        def step(u: Any, _: Any) -> Any:
            change = k * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])
            if xp is jnp:
                return u.at[1:-1, 1:-1].add(change)
            u[1:-1, 1:-1] += change
            return u

        return xp.sum(iterate(xp, step, u.copy(), xp.arange(100)) ** 2)

    return tool.grad(misfit), (np.full((254, 254), 0.2), noise(256, 256, dtype=float))


@program
def pendulums(xp: Any, tool: Any) -> Any:
    def energy(damping: Any, angle: Any) -> Any:
        def step(state: Any, _: Any) -> Any:
            speed = state[1] - 0.01 * (xp.sin(state[0]) + damping * state[1])
            return state[0] + 0.01 * speed, speed

        angle, speed = iterate(xp, step, (angle, angle * 0), xp.arange(1000))
        return speed**2 / 2 - xp.cos(angle)

    return tool.vmap(tool.grad(energy)), (np.linspace(0, 1, 256), np.linspace(0.1, 3, 256))


@program
def molecular_forces(xp: Any, tool: Any) -> Any:
    def energy(x: Any) -> Any:
        inverse = 1 / (xp.sum((x[:, None] - x) ** 2, -1) + 0.5)
        return xp.sum(inverse**6 - inverse**3)

    return tool.grad(energy), (noise(1000, 3, scale=5, dtype=float),)


@program
def rosenbrock_hessian(xp: Any, tool: Any) -> Any:
    return tool.hessian(lambda x: xp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)), (
        noise(1000, dtype=float),
    )


@program
def spectral_filter(xp: Any, tool: Any) -> Any:
    def loss(gain: Any, x: Any) -> Any:
        return xp.mean(xp.tanh(xp.fft.irfft(xp.fft.rfft(x) * gain)) ** 2)

    return tool.grad(loss), (noise(2049, dtype=float), noise(64, 4096, dtype=float))


def measure(make: Program) -> tuple[float, float, float, float]:
    """ge's seconds and JAX's, and then their bytes."""
    (function, arguments), (peer, _) = make(np, ge), make(jnp, jax)
    on_device = jax.device_put(arguments)
    ours, compiled = partial(ge.jit(function), *arguments), jax.jit(peer).lower(*on_device).compile()

    def theirs() -> Any:
        return jax.block_until_ready(compiled(*on_device))

    for a, b in zip(*map(jax.tree.leaves, (ours(), theirs())), strict=True):
        np.testing.assert_allclose(a, b, 0, np.finfo(b.dtype).eps ** 0.4 * np.abs(b).max())
    own, other = seconds(ours, theirs)
    workspace = ge.jit(function).compile(*arguments).memory_sizes()[0]
    return own, other, workspace, compiled.memory_analysis().temp_size_in_bytes


def main() -> int:
    parser = argparse.ArgumentParser("python -m bench.transformations", description=__doc__)
    group = parser.add_mutually_exclusive_group()
    group.add_argument("-k", default="", metavar="PATTERN", help="only the programs that this regular expression finds")
    page.add_argument(group)
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    results = {name: measure(make) for name, make in PROGRAMS.items() if re.search(options.k, name)}
    table = Table("Program", "ge, ms", "JAX, ms", "Speed", "ge, MB", "JAX, MB", box=box.MARKDOWN)
    for name, (own, other, *sizes) in results.items():
        table.add_row(
            name, f"{own * 1e3:.3g}", f"{other * 1e3:.3g}", f"{other / own:.2f}x", *(f"{n / 1e6:.1f}" for n in sizes)
        )
    Console(width=120).print(table)
    speeds = {name: other / own for name, (own, other, _, _) in results.items()}
    memory = {name: max(own, 1) / max(other, 1) for name, (_, _, own, other) in results.items()}
    targets = [
        Target("Speed vs JAX, geometric mean", statistics.geometric_mean(speeds.values()), LEAST_MEAN),
        *worst_and_misses("Speed vs JAX", speeds, LEAST_SPEED),
        *worst_and_misses("Memory over JAX's", memory, 1, is_upper=True),
    ]
    return page.publish(options.page, "transformations", targets)


if __name__ == "__main__":
    sys.exit(main())
