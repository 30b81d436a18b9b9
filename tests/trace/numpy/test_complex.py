"""Complex numbers, against NumPy and Python: special values, branch cuts, loops, updates and files."""

import numpy as np
import pytest

import ge
from tests.trace.flow.staging import staged
from tests.trace.numpy.decorated import check
from tests.trace.state.twins import outcome, twins

each_dtype = pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
FUNCTIONS = """exp exp2 expm1 log log2 log10 log1p sqrt square reciprocal sin cos tan sinh cosh tanh arcsin arccos
    arctan arcsinh arccosh arctanh absolute angle sign conjugate negative rint isnan isinf isfinite logical_not"""


def grid(parts, dtype):
    z = np.empty((len(parts), len(parts)), dtype)
    z.real, z.imag = np.array(parts)[:, None], parts
    return z.ravel()


def noise(*shape, seed=0, dtype=complex):
    return (np.random.default_rng(seed).normal(size=(*shape, 2)) @ [1, 1j]).astype(dtype)


def assert_near(ours, theirs, ulps, label):
    """Finite results agree to `ulps` of their magnitude. NaNs, infinities and zeros agree part by part."""
    assert ours.dtype == theirs.dtype
    if theirs.dtype == bool:
        return np.testing.assert_array_equal(ours, theirs, label)
    info = np.finfo(theirs.dtype)
    size = np.fmax(*(np.where(np.isfinite(part), abs(part), 0) for part in (theirs.real, theirs.imag)))
    for a, b in ((ours.real, theirs.real), (ours.imag, theirs.imag)):
        is_right = (a == b) | (np.isnan(a) & np.isnan(b)) | (abs(a - b) <= ulps * (info.eps * size + info.tiny))
        assert is_right.all(), (label, np.flatnonzero(~is_right), ours[~is_right], theirs[~is_right])


@each_dtype
@pytest.mark.parametrize("name", FUNCTIONS.split())
def test_a_function_everywhere(name, dtype):
    info, function = np.finfo(dtype), getattr(np, name)
    sizes = [0, info.tiny, 1e-20, 1e-4, 0.5, 1 - info.eps, 1, 1 + info.eps, 2, 30, 1e10, info.max, np.inf]
    z = np.concatenate([grid([*sizes, *np.negative(sizes, dtype=float), np.nan], dtype), 2 * noise(999, dtype=dtype)])
    z = z[np.isfinite(z) & (abs(z) < 1e9)] if name in ("exp2", "square") else z  # NumPy's roundings decide the rest
    with np.errstate(all="ignore"):
        ours, theirs = ge.jit(lambda z: function(z))(z), function(z)
        assert_near(ours, theirs, 16, name)
    for a, b in ((ours.real, theirs.real), (ours.imag, theirs.imag)):
        zeros = np.isfinite(z) & (a == 0) & (b == 0)
        np.testing.assert_array_equal(np.signbit(a[zeros]), np.signbit(b[zeros]), f"{name} at {z[zeros]}")


@each_dtype
def test_arithmetic_on_special_values(dtype):
    z = grid([0, -0.0, 1, -2.5, 1e-18, 1e18, np.inf, np.nan], dtype)

    def f(a, b):
        return a + b, a - b, a * b, a / b, a == b, a != b, a / b.real, np.where(a.real > 0, a, b)

    with np.errstate(all="ignore"):
        for position, pair in enumerate(zip(ge.jit(f)(z[:, None], z), f(z[:, None], z), strict=True)):
            assert_near(*(y.ravel() for y in pair), 4, position)


@each_dtype
def test_powers(dtype):
    z = np.append(noise(200, dtype=dtype), dtype(0))

    def f(z, p):
        return z**2, z**-1, z**0.5, z**0, z**5, z**-3, z**2.5, z**p, 2**z, z ** z[::-1], np.power(z, 2)

    with np.errstate(all="ignore"):
        for position, pair in enumerate(zip(ge.jit(f)(z, 1 + 2j), f(z, 1 + 2j), strict=True)):
            assert_near(*pair, 64, position)


@each_dtype
def test_large_arrays(dtype):
    arrays = {"a": noise(150, 130, dtype=dtype), "b": noise(130, 141, seed=1, dtype=dtype), "r": noise(130).real}
    arrays["long"] = noise(100_003, dtype=dtype)
    check("a @ b / 130, a @ r, a.T.conj() * 2, a.mean(0), a.var(1), a[::-1, 1::2] + 1j, np.vdot(a, a) / a.size", arrays)
    check("long.mean(), long.cumsum() / 1e3, long[abs(long) > 1], np.concatenate([long, -long]), np.sort(long)", arrays)


def test_promotion():
    arrays = {
        name: np.arange(1, 4).astype(name) for name in ("int8", "int64", "float16", "float32", "complex64", "bool")
    }
    products = (f"{x} * 1j, {x} + np.complex64(1), {x} + complex64, complex64 * 2.5" for x in arrays)
    check(", ".join(products), arrays)


def test_a_cast_to_real_warns_as_in_numpy():
    with pytest.warns(np.exceptions.ComplexWarning):
        np.testing.assert_array_equal(ge.jit(lambda z: z.astype(float))(np.array([1 + 2j])), [1.0])


@twins
def test_updates_arrive(jit):
    @jit
    def f(z, at):
        z *= 1j
        z[1] = 5
        z.imag[2:] += 1
        z[at] += z[:2]
        np.add.at(z, at * 0, 1j)
        z[abs(z) > 3] = 0.5j
        return z.real

    z = noise(6)
    for _ in range(2):
        yield f(z, np.array([4, 2]))


@staged
def test_python_numbers_in_a_loop(jit):
    @jit
    def escape_times(xs, ys):
        counts = np.zeros((len(ys), len(xs)), int)
        for i in range(len(ys)):
            for j in range(len(xs)):
                c, z = complex(xs[j], ys[i]), 0j
                while abs(z) <= 2 and counts[i, j] < 20:
                    z = z * z + c
                    counts[i, j] += 1
        return counts

    yield escape_times(np.linspace(-2, 0.5, 11), np.linspace(-1, 1, 10))


@staged
def test_arrays_through_loops_and_branches(jit):
    @jit
    def f(z, u):
        history = []
        for k in range(len(z)):
            u = u @ u.conj().T / np.trace(u @ u.conj().T)
            if z[k].real > 0:
                z[k] = z[k - 1] * u[0, 1]
            history.append(z[k] + u[1, 0])
        return u, np.array(history)

    yield f(noise(20), noise(3, 3))


@twins
def test_pythons_errors(jit):
    @jit
    def divide(z):
        return z[0].item() / z[1].item(), z[0].item().conjugate(), z[0].item().imag

    @jit
    def compare(z):
        return z[0].item() < 1

    yield outcome(divide, noise(2)), outcome(divide, np.array([1j, 0]))
    with pytest.raises(TypeError):
        compare(noise(2))


@pytest.mark.parametrize("trust", [True, False])
def test_a_file_keeps_complex_ops(tmp_path, trust):
    weights = noise(4, 3)

    def f(z):
        return np.fft.ifft(np.exp(z) @ weights, axis=0), abs(z).sum()

    ge.jit(f, dynamic={"z": {0: "n"}}).compile(noise(5, 4)).save(tmp_path / "f.om")
    model = ge.load(tmp_path / "f.om")
    model = model if trust else ge.compile(model.graph)
    assert {"Exp", "MatMul", "NumpyCall"} <= {node.type for node in model.graph.nodes}
    assert (model.inputs[0].dtype, model.outputs[0].dtype) == (complex, complex)
    for rows in (5, 2):
        for ours, theirs in zip(model.run([z := noise(rows, 4, seed=rows)]), f(z), strict=True):
            np.testing.assert_allclose(ours, theirs)
    assert [task["unit"] for task in model.report()["tasks"]].count("host") == 1
