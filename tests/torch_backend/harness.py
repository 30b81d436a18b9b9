"""Running PyTorch functions through the backend, and comparing with eager mode."""

import warnings
from types import SimpleNamespace

import torch
from torch.utils import _pytree as pytree

from ge import compiler
from ge.ops.core.interpreter import interpret


def record_graphs(monkeypatch, interpreted=False):
    """The list of the graphs that the backend builds from now on."""
    graphs, convert = [], compiler.convert

    def recording(graph, options):
        graphs.append(graph)
        if not interpreted:
            return convert(graph, options)
        # A model's outputs are C-contiguous, which the interpreter's need not be.
        return SimpleNamespace(run=lambda arrays: [y.copy("C") for y in interpret(graph, arrays)])

    monkeypatch.setattr(compiler, "convert", recording)
    return graphs


def strictly(function, **settings):
    """`function` compiled as one graph, of which PyTorch may keep nothing."""
    compiled = torch.compile(function, backend="ge", fullgraph=True, **settings)

    def call(*args, **kwargs):
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "ge leaves")
            return compiled(*args, **kwargs)

    return call


def assert_same(actual, expected, tolerance=1e-4, **settings):
    for ours, theirs in zip(pytree.tree_leaves(actual), pytree.tree_leaves(expected), strict=True):
        is_float = isinstance(theirs, torch.Tensor) and theirs.is_floating_point()
        bounds = {"rtol": tolerance, "atol": tolerance} if is_float else {}
        torch.testing.assert_close(ours, theirs, equal_nan=True, **bounds, **settings)
