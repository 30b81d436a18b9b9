"""NumPy's functions and methods, against NumPy."""

import numpy as np
import pytest

import ge
from tests.trace.numpy.oracle import (
    DTYPES,
    as_function,
    check,
    check_source,
    interpreted,
    table,
    table_of_runners,
    trace_source,
)


@table_of_runners("""
    x.sum(), np.sum(x, 0), t.sum((0, -1), keepdims=True), k.sum(), m.sum(1), k.sum(dtype=np.int8), s.sum(), x.sum(())
    x.sum(1, initial=2, where=m), x.prod(0, where=m), k.prod(1, None, None, True, 3), e.sum(0), e.prod(0), e.sum(1)
    x.max(), np.amin(t, axis=(1, 2)), odd.max(1), x.max(0, initial=0.5), x.min(1, where=m, initial=9), m.max(0)
    e.max(0, initial=-1), e.max(1), np.ptp(x, 1), np.ptp(k)
    m.all(), m.any(0), np.all(odd, 1), np.any(x, 1, where=m), e.all(), e.any(0), np.count_nonzero(odd, axis=1)
    x.argmax(), odd.argmin(1), np.argmax(t, 1, keepdims=True), m.argmax(0), x.argmin(keepdims=True), s.argmax()
    x.mean(), k.mean(0), h.mean(1), x.mean(1, np.float64), np.mean(x, 0, where=m), e.mean(0), m.mean(), s.mean()
    x.var(), x.std(1, ddof=1), k.var(0, keepdims=True), np.var(x, 1, where=m), np.std(x, 0, correction=1), h.std()
    x.var(0, ddof=3), np.var(x, 1, mean=y[:, :1]), e.var(0), x.var(1, ddof=1, where=m)
    np.average(x), np.average(x, 1, v), np.average(k, weights=abs(y)), np.average(t, (2, 1), abs(x.T), True)
    np.median(x), np.median(t, 1), np.median(odd, 1), np.median(k, (0, 1), keepdims=True), np.median(e, 0)
    (abs(x) * -0.0).sum(()), np.median(abs(x) * -0.0), (abs(x) * -0.0).sum(0)
    np.nanmedian(odd, 0), np.nanmedian(odd, 1), np.nanmedian(x)
    np.nansum(odd, 0), np.nanprod(odd[:, :2], 1), np.nanmean(odd, 0), np.nanmax(odd, 1), np.nanmin(odd), np.nansum(k)
    np.nanvar(odd, 0), np.nanstd(odd, 0, ddof=1), np.nanargmax(odd, 0), np.nanargmin(odd), np.nancumsum(odd, 1)
    x.cumsum(), np.cumsum(k, 1), np.cumprod(x, 0), m.cumsum(0), np.cumsum(m, 1, bool), e.cumsum(0), s.cumsum()
    np.cumulative_sum(x, axis=1, include_initial=True), np.cumulative_prod(v)
    np.linalg.norm(t), np.linalg.norm(x, axis=-1, keepdims=True), np.linalg.norm(k), np.linalg.norm(x, "fro")
    [np.linalg.norm(v, o) for o in (0, 1, 3, -2, np.inf, -np.inf)]
    [np.linalg.norm(x, o) for o in (1, -1, np.inf, -np.inf)], np.linalg.matrix_norm(t)
    np.linalg.vector_norm(t, axis=(0, 2), ord=1), np.linalg.vector_norm(x, keepdims=True)
    np.trace(q), x.trace(1), np.trace(t, -1, 2, 1), np.trace(k)
    np.diff(x), np.diff(x, 2, 0), np.diff(m), np.diff(k, prepend=0, append=k), np.diff(e, axis=0)
    np.add.reduce(x), np.multiply.reduce(k, None), np.maximum.reduce(t, (0, 1)), np.logical_or.reduce(k, 1)
    np.logical_xor.reduce(m), np.bitwise_and.reduce(m), np.fmax.reduce(odd, 1), np.logaddexp.reduce(x, 1, keepdims=True)
    np.add.accumulate(k), np.maximum.accumulate(odd, 1), np.logical_and.accumulate(m, axis=1), np.subtract.outer(v, x)
""")
def test_reductions(source, runner):
    check_source(source, runner)


@table_of_runners("""
    np.linalg.inv(q), np.linalg.solve(q, v), np.linalg.solve(q, w), np.linalg.solve(u[..., :4], w)
    np.linalg.inv(e[:, :0]), np.linalg.cholesky(e[:, :0]), np.linalg.solve(u[:0, ..., :4], v)
    np.linalg.solve(q, u), np.linalg.solve(u[..., 1:], v), np.linalg.inv(k[:, :3]), np.linalg.inv(q[:1, :1])
    np.linalg.det(q), np.linalg.det(u[..., :4]), np.linalg.det(q * 0), np.linalg.det(e[:, :0]), np.linalg.det(m[:, :3])
    np.linalg.slogdet(u[..., :4]).sign, np.linalg.slogdet(q).logabsdet, *np.linalg.slogdet(q * 0)
    np.linalg.cholesky(u @ u.mT), np.linalg.cholesky(np.triu(w @ w.T), upper=True), np.linalg.cholesky(np.tril(x @ x.T))
    np.bincount(abs(i)), np.bincount(abs(i), v, 7), np.bincount(abs(k[0]), minlength=2), np.bincount(i[:0])
    np.unique(k), *np.unique(k, True, True, True), *np.unique(odd, return_counts=True), np.unique(e)
    np.isin(k, i), np.isin(odd, odd[:, 1:]), np.isin(k, [1, 2.5], invert=True), np.isin(x, e), np.isin(p, 1)
    np.quantile(x, 0.3), np.percentile(t, [0, 45, 100], (0, 2)), np.percentile(k, 75, 1, keepdims=True)
    np.quantile(odd[1:, 2:], 0.5, 1), np.quantile(x, abs(v) / 9, 0, keepdims=True), np.quantile(k, 1)
    np.partition(x, 1)[:, 1], np.sort(np.argpartition(u, -2, None)[-2:]), np.partition(x, [0, 2], 0)
""")
def test_linear_systems_and_counting(source, runner):
    check_source(source, runner, zero_signs=False)


@table_of_runners("""
    np.where(m, x, 0), np.where(k, 1, 2.5), np.where(m, k, v), np.where(True, x, y), np.where(m, h, -np.inf)
    np.select([x > 1, x < 0], [y, 2], -1), np.select([m], [k])
    np.clip(odd, -1, 1), x.clip(0), x.clip(max=y), np.clip(k, -300, 300), np.clip(k, 0.5, None), np.clip(x, 1, -1)
    np.round(x, 2), (x * 100).round(-1), np.around(odd), np.round(k, -1), k.round(1), round(s), round(s, 1)
    np.nan_to_num(odd), np.nan_to_num(odd, nan=1, posinf=2, neginf=3), np.nan_to_num(k), np.fix(x), np.sinc(x)
    np.isclose(odd, odd), np.isclose(x, y, 0.5, 0.1), np.isclose(odd, odd, equal_nan=True), np.isclose(k, 1)
    np.allclose(x, y), np.array_equal(x, x), np.array_equal(x, w), np.array_equal(odd, odd, True), np.isposinf(odd)
    divmod(k, 3), divmod(2.5, x), np.modf(odd), +x, copy.copy(x), copy.deepcopy([x])
    np.sort(odd), np.sort(x, None), np.argsort(k, 0, kind="stable"), x.argsort(), np.sort(m, axis=0), np.sort(e, 0)
    np.take(x, i), x.take(j, 0), np.take(x, i * 3, 1, mode="wrap"), np.take(x, i * 3, 1, mode="clip"), x.take(2)
    np.take_along_axis(x, np.argsort(y), 1), np.take_along_axis(x, i[None], 0), np.take_along_axis(x, i, None)
    np.searchsorted(np.sort(v), x), np.sort(odd, None).searchsorted(odd, "right"), np.searchsorted([0, 1], k)
    np.interp(x, np.sort(v), i), np.interp(odd, [0, 1], [3, 5], -1, 9), np.unravel_index(x.argmax(), x.shape)
""")
def test_elementwise_and_selection(source, runner):
    check_source(source, runner)


@table_of_runners("""
    x @ w, t @ w, x @ v, v @ w, v @ v, k @ k.T, m @ m.T, e @ w, e.T @ e, np.ones((2, 3)) @ x, np.matmul(t, t.mT)
    np.dot(x, w), x.dot(v), np.dot(t, u), np.dot(x, 2.0), np.dot(v, u), np.vdot(x, y), np.inner(t, x), np.outer(x, v)
    np.tensordot(t, x), np.tensordot(t, u, ([0, 2], [0, 2])), np.tensordot(v, v, 0), np.tensordot(x, w, 1)
    np.vecdot(t, v), np.vecdot(x, y, axis=0), np.vecdot(k, k), np.linalg.vecdot(m, m), np.kron(x, v), np.kron(k, t)
    np.cross(x, y, axis=0), np.cross(x.T, [1, 2, 3])
    np.einsum("ij,jk", x, w), np.einsum("...j,j->...", t, v), np.einsum("ii", q), np.einsum("ii->i", q)
    np.einsum("ij->", m), np.einsum("ij,j", k, v)
    np.einsum("ij, ij, j -> i", x, y, q[0], optimize=True), np.einsum(x, [0, 1], w, [1, 2], [2, 0])
    [np.convolve(x.ravel(), v, mode) for mode in ("full", "same", "valid")], np.convolve(v, i[:3], "same")
""")
def test_products(source, runner):
    check_source(source, runner)


@table_of_runners("""
    x.reshape(-1), t.reshape(t.shape[0], -1), np.reshape(x, x.shape[::-1]), x.reshape((2, 6), order="F"), s.reshape(1)
    x.ravel(), x.flatten("F"), x[:1].squeeze(), np.squeeze(x[None], 0), np.expand_dims(x, (0, -1)), e.reshape(4, 0)
    t.T, t.mT, t.transpose(1, 0, 2), t.transpose((2, 0, 1)), t.swapaxes(0, -1), np.moveaxis(u, (0, 1), (-1, 0))
    np.flip(t), np.flip(t, (0, 2)), np.fliplr(x), np.flipud(e), np.rot90(x), np.rot90(t, 2), np.rot90(t, -1, (2, 1))
    np.roll(x, 1), np.roll(x, (1, -5), (0, 1)), np.roll(x, p, 1), np.roll(e, 1, 0), np.roll(x, 2, (0, 1))
    np.tile(x, 2), np.tile(v, (x.shape[0], 1)), np.repeat(x, 2), x.repeat(2, 0), np.repeat(x, [1, 0, 2], 0)
    np.broadcast_to(v, x.shape), np.broadcast_arrays(j, v, 1.0), np.atleast_2d(s, v), np.atleast_3d(v, x, s)
    np.meshgrid(v, i[:2]), np.meshgrid(v, i, x, indexing="ij", sparse=True)
    np.concatenate([x, k, e]), np.concatenate((x, v), None), np.concat([x, y], axis=-1, dtype=np.float64)
    np.stack([x, k], -1), np.stack([s, 2]), np.hstack([v, s]), np.hstack([x, y]), np.vstack([x, v]), np.dstack([x, y])
    np.column_stack([v, w]), np.append(x, 1), np.append(x, y, 0)
    np.split(x, 2, 1), np.split(x, [1, -1]), np.array_split(w, 3, -1), np.hsplit(v, 2), np.vsplit(x, 3)
    np.unstack(x.reshape(2, -1)), np.dsplit(t, [1])
    np.pad(x, 1), np.pad(k, ((0, 1), (2, 0)), constant_values=7), np.pad(x, (1, 2), constant_values=((1, 2), (3, 4)))
    [np.pad(x, (2, 7), mode) for mode in ("edge", "wrap", "reflect", "symmetric")], np.pad(v, (0, x.shape[0]))
    np.tril(odd), np.triu(t, 1), np.tril(v), np.tril(m, x.shape[1] - x.shape[0])
    np.diag(v), np.diag(v, -1), np.diag(v, 2)
    np.diag(x), np.diagonal(x, 2), x.diagonal(-1), x.diagonal(9), np.diagonal(u, 1, 3, 1), np.diagonal(e)
    np.lib.stride_tricks.sliding_window_view(x, (2, 3)), np.lib.stride_tricks.sliding_window_view(t, 2, axis=1)
    np.nonzero(m), np.flatnonzero(odd), np.argwhere(k), np.where(x > 9), np.argwhere(s)
""")
def test_shapes(source, runner):
    check_source(source, runner)


@table_of_runners("""
    np.zeros_like(x), np.ones_like(k, float), np.full_like(k, 2.7), np.full_like(x, v), np.zeros_like(x, shape=2)
    np.empty_like(x).shape, np.empty((3, 4), like=x).shape, np.zeros((3, 4), like=x), np.ones(2, "i1", like=x)
    np.full(x.shape, s, like=x), np.full(x.shape[0], 7, like=x), np.full((2, 2), x.shape[0], like=x)
    np.arange(x.shape[0], like=x), np.arange(9, x.shape[1], -2, "f4", like=x), np.arange(0, 1, 0.3, like=x)
    np.eye(x.shape[0], like=x), np.eye(*x.shape, 1, bool, like=x), np.identity(2, like=x)
    np.tri(*x.shape, k=-1, like=x)
    np.array([s, 1], like=x), np.array([[1, 2]], "f4", like=x), np.array(x.shape, like=x), np.array([v, i], like=v)
    np.asarray(x, "f8", like=x), np.array(v, ndmin=3, like=v), np.ascontiguousarray(x.T, like=x)
    np.linspace(s, 3, 5), np.linspace(v, 1.0, x.shape[0], False), np.linspace(0, p * 9, 4, dtype=int)
    (x * 9).astype(int), np.astype(k, bool), x.astype(bf16), np.copy(x), x.copy(), x.view(np.int32), x.real, x.imag
    x * math.ceil(x.shape[0] / 2), math.floor(s), x[: x.shape[0] >> 1], x.shape[0] * np.int64(2) * x, x == None
    np.arange(0, x.shape[0], 2.0, like=x), x.astype(None), np.interp(odd, [1], [2])
    np.shape(x), np.ndim(x), np.size(x), np.size(x, 1), x.itemsize, x.nbytes, x.astype(np.result_type(k, x, 1.0))
    x / x.shape[0], x * x.shape[1] ** -0.5, k + x.shape[0], x.shape[0] / 2, np.sqrt(x.shape[0]), k < x.size * 100
""")
def test_creation_and_attributes(source, runner):
    check_source(source, runner)


@table("""
    a.sum(0), a.prod(1), a.mean(), a.max(0), a.argmin(1), a.cumsum(1), a.any(0), np.nansum(a), np.nanmax(a)
    a.var(0), a.std(ddof=1), np.median(a, 0), np.average(a, weights=a), np.linalg.norm(a), np.nanmean(a), np.trace(a)
    a @ a.T, np.dot(a, a.T), np.vecdot(a, a), np.inner(a, a), np.outer(a, a), np.kron(a, a)
    np.where(a > 1, a, 0), np.where(a > 1, a, 0.5), np.clip(a, 1, 2), np.clip(a, 0.5, 2), a.round(), np.sort(a)
    a**2, a**0.5, a**2.0, a**3, np.isclose(a, 1), np.nan_to_num(a), np.diff(a), np.pad(a, 1), np.tril(a), np.diag(a[0])
""")
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_dtypes(source, dtype):
    function, _ = as_function(f"a = x; {source}")
    check(function, np.array([[0, 1, 2], [3, 1, 2]]).astype(dtype), runner=interpreted)


@pytest.mark.parametrize(
    ("source", "ops"),
    [
        ("x + 0", ["Add"]),
        ("x @ w", ["MatMul"]),
        ("np.dot(x, w)", ["MatMul"]),
        ("t @ w", ["BatchMatMulV2"]),
        ("np.dot(v, v)", ["BatchMatMulV2"]),
        ("x**2, x**0.5, x**-1", ["Square", "Sqrt", "Reciprocal"]),
        ("x.astype(np.float32).reshape(3, 4)[:].transpose(0, 1)", []),
        ("x.mean(-1, keepdims=True)", ["ReduceMean"]),
        ("x[i]", ["GatherV2"]),
        ("x[m] = 0; x", ["SelectV2"]),
        ("x[1:] += 1; x", ["StridedSlice", "Add", "StridedSlice", "StridedSliceUpdate"]),
    ],
)
def test_the_ops_are_the_natural_ones(source, ops):
    assert [node.type for node in trace_source(source).nodes if node.type not in ("Data", "Const")] == ops


@pytest.mark.parametrize("function", [np.convolve, np.correlate])
@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_data_may_decide_which_vector_of_a_convolution_is_longer(function, mode):
    def smooth(x, taps):
        return function(x[x > 0], taps, mode), function(taps, x[x > 0], mode), function(taps, x, mode)

    jitted, taps = ge.jit(smooth), np.arange(1.0, 5)
    for kept in (7, 4, 2):
        x = np.arange(8.0) - 7 + kept
        for actual, expected in zip(jitted(x, taps), smooth(x, taps), strict=True):
            np.testing.assert_array_equal(actual, expected, strict=True)
