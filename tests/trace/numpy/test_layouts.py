"""Arguments that are not in C order: they are read where they lie, and results lie as NumPy's do."""

import tracemalloc

import numpy as np
import pytest

import ge
from tests.trace.numpy.decorated import assert_same, check, function_of

LAYOUTS = {
    "Fortran": np.asfortranarray,
    "permuted": lambda x: x.transpose(1, 0, 2).copy().transpose(1, 0, 2),
    "reversed": lambda x: x[::-1, :, ::-1],
    "stepped": lambda x: np.repeat(x, 2, -1)[..., ::2],
    "a corner": lambda x: np.pad(x, 1)[1:-1, 1:-1, 1:-1],
    "broadcast": lambda x: np.broadcast_to(x[:, :1], x.shape),
}
each_layout = pytest.mark.parametrize("lay", LAYOUTS.values(), ids=LAYOUTS)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


@each_layout
@pytest.mark.parametrize("shape", [(2, 3, 4), (20, 21, 33)], ids=["copied", "in place"])
def test_results(lay, shape):
    source = "x * 2, x.sum(1), x.copy(), x.copy('K'), x.T + 1, x.ravel(), np.sort(x, 0), x[0] @ x[1].T"
    jitted = check(source, {"x": lay(noise(*shape))}, {"x": lay(noise(*shape, seed=1))})
    assert jitted.cache_info().misses == 1


@each_layout
def test_results_of_complex_arguments_and_of_copies(lay):
    source = "np.sort(z, 1), z > z[::-1], z.conj(), z.T.copy('A'), np.pad(z.copy('K'), 1)"
    check(source, {"z": lay(noise(20, 21, 33) + 1j)})


def test_one_function_takes_every_layout_in_turn():
    arrays = [lay(noise(20, 21, 33, seed=k)) for k, lay in enumerate([*LAYOUTS.values(), np.copy] * 2)]
    check("x - x.mean(0), x.copy('K')", *({"x": x} for x in arrays))


@each_layout
def test_an_argument_is_not_copied(lay):
    x, total = lay(noise(60, 70, 80)), ge.jit(lambda x: (x * x).sum())
    total(x)
    tracemalloc.start()
    found = total(x)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert found == pytest.approx((x * x).sum())
    assert peak < x.nbytes / 10


@pytest.mark.parametrize("view", ["T", "__getitem__(np.s_[::2, ::-1])", "__getitem__(np.s_[1:, 3::2])"])
def test_an_update_leaves_the_gaps_alone(view):
    update = function_of("x[1:] += x[:-1]; x *= 2; x.sum(0)", ["x"])
    ours, theirs = noise(150, 160), noise(150, 160)
    results = [f(eval(f"x.{view}", {"x": x, "np": np})) for f, x in ((ge.jit(update), ours), (update, theirs))]
    assert_same([results[0], ours], [results[1], theirs], "(result, base)")


VIEWS = [
    *("x[()]", "x[1:]", "x[:, 1:]", "x[..., 1:]", "x[0]", "x[..., 0]", "x[:1, 1:]", "x[None]", "x[::2]", "x[1:][1:]"),
    *("x[::-1]", "x[::-1][::-1]", "x[::-1].T[..., ::-1]", "x[..., ::-1].T[::-1]", "x[k]", "x[None, :, :, k]"),
    *("np.diagonal(x)", "x.real", "np.split(x, 2)[0]", "x[:, 1:].ravel().reshape(4, -1)", "x[1:].reshape(3, -1)"),
]


@pytest.mark.parametrize("order", "CF")
def test_padding_keeps_fortrans_order_only_for_a_view_without_gaps(order):
    source = ", ".join(f"np.pad({view}{turn}, 1)" for view in VIEWS for turn in ("", ".T"))
    check(source, {"x": np.asarray(noise(4, 5, 6) + 1j, order=order), "k": np.array(1)})
