"""In-place updates give NumPy's result or an error."""

import numpy as np
import pytest

from ge.errors import DTypeError, RangeError, ShapeError, TraceError
from ge.es_api import es_all as es
from tests.trace.numpy.oracle import ARRAYS, as_function, check, check_source, interpreted, table, trace_source
from tests.tracing import record


@table("""
    a = x; x += 1; x *= v; x /= 2; x **= 2; x @= q; k //= 2; k <<= 1; m |= x > 1; a, k, m
    a = s; s += 1; b = x.sum(); c = b; b *= 2; d = x[0, 0]; x[0, 0] = 9; a, s, b, c, d
    a = np.zeros((), like=x); b = a; a += 1; c = x[0, 0, ...]; c += 1; b, x
    a = x[1:]; b = a[:, ::2]; c = x.T; b += 1; x[2] = 0; c[1] *= 2; x, a, b, c
    x[1:] += x[:-1]; q += q.T; y[:] = y[::-1]; x, q, y
    a = x[p]; p += 1; x += 1; a *= 2; a, x
    a = i[:2]; b = x[a]; i[0] = 1; b += 1; a, b, x
    a, b = np.split(x, 2, 1); a += b; b[...] = 0; x, a
    a = np.full(x.shape, 0.0, like=x); a.reshape(-1)[::5] = 1; a.ravel()[1] = 2; a
    a = (x + 1).reshape(2, 6); a += 1; a[0] = 0; a
    a = np.diagonal(q); b = np.broadcast_to(v, (2, 4)); q += 1; v[0] = 3; a, b
    x.fill(2); y.sort(0); np.copyto(t, v, where=m); np.nan_to_num(odd, copy=False); x, y, t, odd
    np.sum(t, 0, out=x); np.clip(y, 0, 1, y); np.matmul(q, q, out=q); np.cumsum(v, out=v); x, y, q, v
""")
def test_updates(source):
    check_source(source)


VIEWS_AND_COPIES = """
    a[:]|a[...]|a[0]|a[None]|a[[0, 1]]|a[np.array(0)]|a[True]|a.T|a.mT|a.real|a.conj()|+a|a + 0|a.view()|a.view("i4")
    a.copy()|copy.copy(a)|np.copy(a)|a.astype("f4")|a.astype("f4", copy=False)|a.flatten()|a.squeeze()|a.swapaxes(0, 0)
    a.reshape(a.shape)|a.reshape(3, 1, 4)|a.reshape(12, copy=True)|a[0].reshape(2, 2)|np.expand_dims(a, 0)|np.flip(a)
    np.rot90(a)|np.rot90(a, 0)|np.moveaxis(a, 0, 1)|np.atleast_2d(a)|np.atleast_3d(a)|np.broadcast_arrays(a, 1)[0]
    np.asarray(a, like=a)|np.array(a, like=a)|np.array_split(a, 2)[0]|np.unstack(a)[1]|np.meshgrid(a[0])[0]|a.sum(())
    np.concatenate([a])|np.vstack([a])|np.tile(a, 1)|np.repeat(a, 1, 0)|np.roll(a, 0)|np.pad(a, 0)|np.diff(a, 0)
    np.clip(a, None, None)|np.nan_to_num(a)|np.where(True, a, a)|np.full(a.shape, a, like=a)|np.positive(a)|a.take(0, 0)
"""
UNCERTAIN = ["a.reshape(-1)", "a.T.reshape(-1)", "a.ravel()", "a[0, ::2].ravel()", "np.einsum('ij->ji', a)"]


@pytest.mark.parametrize("made", [item for line in VIEWS_AND_COPIES.strip().splitlines() for item in line.split("|")])
def test_memory_is_shared_exactly_where_numpy_shares_it(made):
    function, _ = as_function(f"a = x * 2; b = {made}; a += 1; c = b.copy(); b[...] = 7; a, b, c")
    check(function, ARRAYS["x"], runner=interpreted)


@pytest.mark.parametrize("made", UNCERTAIN)
@pytest.mark.parametrize("update", ["a += 1; b", "b += 1; a", "c = a[1:]; b[0] = 1; c", "c = b[1:]; a[0] = 1; c"])
def test_memory_that_may_be_shared_is_refused(made, update):
    with pytest.raises(TraceError, match="may or may not share memory"):
        trace_source(f"a = x * 2; b = {made}; {update}")


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("k += 0.5; k", DTypeError, "same_kind"),
        ("k /= 2; k", DTypeError, "same_kind"),
        ("np.copyto(k, x); k", DTypeError, "same_kind"),
        ("k[0] = 300; k", RangeError, "300"),
        ("k[0] = [1, 2, 3, 300]; k", RangeError, "300"),
        ("v += x; v", ShapeError, "broadcast"),
        ("x[0] = y; x", ShapeError, "assigned"),
        ("x @= w; x", ShapeError, "fit"),
        ("s[...] = 1; s", TraceError, "scalar"),
        ("a = np.zeros(4); a += v; a", TraceError, "like=x"),
        ("a = np.zeros(4); a[:] = v; a", TraceError, "plain NumPy array"),
        ("a = np.zeros(4); np.add.at(a, i, 1); a", TraceError, "like=x"),
        ("a = np.asarray(np.zeros(4), like=v); a += v; a", TraceError, "plain ndarray"),
        ("np.broadcast_to(v, (2, 4))[0] = 1; v", ValueError, "read-only"),
        ("np.diagonal(q)[0] = 1; q", ValueError, "read-only"),
    ],
)
def test_bad_updates(source, error, message):
    with pytest.raises(error, match=message):
        trace_source(source)


@pytest.mark.parametrize("update", ["x += 1", "x[0] = 1", "x.T[0] += 1", "x.reshape(-1).fill(0)", "np.exp(x, out=x)"])
def test_a_read_only_tensor_and_its_views_refuse_updates(update):
    function, _ = as_function(f"x.read_only = 'it is an argument'; y = x.copy(); y += 1; {update}; x")
    with pytest.raises(TraceError, match=r"(?s)it is an argument.*Copy it first\."):
        record(function, ARRAYS["x"], ARRAYS["y"])


def test_a_branch_updates_only_its_own_arrays():
    def branching(take):
        def function(x):
            def branch():
                y = take(x)
                y += 1
                return y

            return es.If(x.sum() > 0, [], then_branch=branch, else_branch=lambda: take(x))

        return function

    np.testing.assert_array_equal(interpreted(branching(np.copy), np.ones(2))[0], [2, 2])
    for take in (lambda x: x, lambda x: x[1:]):
        with pytest.raises(TraceError, match="from outside"):
            record(branching(take), np.ones(2))


def test_a_long_chain_of_views_needs_no_recursion():
    def function(x):
        y = x
        for _ in range(1500):
            y = y[:]
        x += 1
        y *= 2
        return x

    check(function, ARRAYS["v"])
