"""What cannot be traced gives a GEError that names the cause or the remedy."""

import numpy as np
import pytest

from ge.errors import (
    ArgumentError,
    AxisError,
    DomainError,
    DTypeError,
    GEError,
    RangeError,
    ShapeError,
    TraceError,
    UnsupportedError,
)
from tests.trace.numpy.oracle import run_source, trace_source
from tests.tracing import record


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("np.linalg.pinv(q)", UnsupportedError, "np.linalg.pinv"),
        ("np.linalg.inv(x)", np.linalg.LinAlgError, "square"),
        ("np.linalg.det(h[:, :3])", DTypeError, "f16"),
        ("np.linalg.solve(q, x)", ShapeError, "right-hand sides"),
        ("np.partition(v, 4)", ShapeError, "kth 4"),
        ("np.percentile(v, 101)", DomainError, r"\[0, 100\]"),
        ("np.bincount(k)", ShapeError, "vector"),
        ("np.fft.fft(x, 0)", ShapeError, "0 points"),
        ("np.fft.rfft(x * 1j)", DTypeError, "np.fft.rfft"),
        ("np.add.reduceat(x, [0])", UnsupportedError, "np.add.reduceat"),
        ("np.subtract.reduce(x)", UnsupportedError, "np.subtract.reduce"),
        ("np.add(x, x, signature='ff->f')", UnsupportedError, "signature="),
        ("np.matmul(q, q, axes=[(0, 1)] * 3)", UnsupportedError, "axes="),
        ("np.sort(x, order='a')", UnsupportedError, "order="),
        ("np.pad(x, 1, 'reflect', reflect_type='odd')", UnsupportedError, "reflect_type="),
        ("np.pad(x, 1, 'mean')", UnsupportedError, "mode='mean'"),
        ("np.interp(x, v, v, period=1)", UnsupportedError, "period="),
        ("x.ravel('K')", UnsupportedError, "order='K'"),
        ("x.sum(dim=0)", UnsupportedError, "dim="),
        ("x.item()", ShapeError, "not one item"),
        ("x.flat = 0; x", UnsupportedError, "cannot be set"),
        ("pow(k, 2, 3)", UnsupportedError, "modulus"),
        ("np.pad(x, 1, 'edge', constant_values=3)", ArgumentError, "constant_values"),
        ("x.strides", AttributeError, "strides"),
        ("x.swapaxes(0)", ArgumentError, "axis2"),
        ("x.sum(0.5)", ArgumentError, "integer"),
        ("x[::0]", ArgumentError, "zero"),
        ("np.add(x, 1, where=m)", ArgumentError, "out="),
        ("x.max(where=m)", ArgumentError, "initial="),
        ("x.sum(2)", AxisError, "axis 2"),
        ("x.sum((0, 0))", AxisError, "twice"),
        ("e.max(0)", ShapeError, "empty"),
        ("e.argmin()", ShapeError, "empty"),
        ("x + w", ShapeError, "broadcast"),
        ("x @ x", ShapeError, "inner sizes"),
        ("x @ 2", ShapeError, "rank"),
        ("x.reshape(5, -1)", ShapeError, "elements"),
        ("np.split(x, 2)", ShapeError, "equal parts"),
        ("x.squeeze(0)", ShapeError, "squeezed"),
        ("np.concatenate([x, v])", ShapeError, "rank"),
        ("x + [[1], [1, 2]]", ShapeError, "regular"),
        ("x + 'a'", DTypeError, "str"),
        ("m - m", DTypeError, "np.subtract"),
        ("x.astype(object)", DTypeError, "object"),
        ("k + 300", RangeError, "300"),
        ("1 in x", TraceError, "np.any"),
        ("f'{s:.2f}'", TraceError, "format"),
        ("1 if s > 0 else 2", TraceError, "ge.cond"),
        ("math.exp(s)", TraceError, "Python float"),
        ("np.ones((5, 2))[i]", TraceError, r"ge\.constant"),
        ("np.ones((5, 2))[p]", TraceError, r"ge\.constant"),
        ("np.ones((5, 2))[i, 0]", TraceError, r"ge\.constant"),
        ("np.take(np.ones(5), i)", TraceError, r"ge\.constant"),
    ],
)
def test_errors(source, error, message):
    with pytest.raises(error, match=message) as caught:
        trace_source(source)
    assert isinstance(caught.value, GEError)
    assert caught.value.source.function == "case"


@pytest.mark.parametrize("source", ["np.arange(x.shape[0])", "np.concatenate(t)", "len(x)"])
def test_a_symbolic_size_in_plain_numpy_outside_jit(source):
    with pytest.raises(TraceError, match=r"symbolic(?s:.*)ge\.scan"):
        trace_source(source, symbolic=True)


@pytest.mark.parametrize(
    "source",
    ["k + x.size * 100", "np.nanargmax(odd, 1)", "np.unravel_index(i, (2, 2))", "np.bincount(i)", "np.quantile(x, s)"],
)
def test_errors_that_wait_for_the_run(source):
    with pytest.raises(GEError):
        run_source(source, symbolic=True)


def test_hasattr_and_format():
    def function(x):
        assert hasattr(x, "sum") and not hasattr(x, "strides")
        assert f"{x}" == repr(x)
        return x

    record(function, np.ones(2))
