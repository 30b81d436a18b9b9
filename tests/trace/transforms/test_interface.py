"""The arguments of the transformations, their state, their errors, and the files that hold them."""

import dataclasses
import pickle

import numpy as np
import pytest
import scipy.linalg
import scipy.ndimage
import scipy.optimize

import ge
from ge.errors import ArgumentError, AxisError, DTypeError, ShapeError, TraceError, UnsupportedError
from ge.es_api import GraphBuilder
from tests.ops.oracle import one_node
from tests.trace.transforms.oracles import check_derivatives

X = np.array([0.5, -1.0, 2.0])
assert_close = np.testing.assert_allclose


@dataclasses.dataclass
class Layer:
    w: np.ndarray
    b: float


def test_nested_arguments_and_auxiliary_data():
    def loss(model, x, scale=1, *, name):
        hidden = model["layers"][0].w * x + model["layers"][0].b
        return scale * hidden.sum(), {"hidden": hidden, "name": name, "count": len(x)}

    model = {"layers": [Layer(X.astype(np.float32), 2.0)], "unused": (np.ones(2), None)}
    (value, aux), (slopes, dx) = ge.value_and_grad(loss, (0, -2), has_aux=True)(model, X, 3, name="a")
    assert (value, aux["name"], aux["count"]) == (loss(model, X, 3, name="a")[0], "a", 3)
    assert_close(aux["hidden"], X * X + 2)
    assert_close(slopes["layers"][0].w, 3 * model["layers"][0].w, strict=True)
    assert (slopes["layers"][0].b, slopes["unused"][1]) == (9, None)
    assert_close([*slopes["unused"][0], *dx], [0, 0, *3 * X])


def test_jacobians():
    def f(a, pair):
        return {"y": np.outer(a, pair[0]) * pair[1], "s": np.sin(a).sum()}

    pair = (np.array([2.0, 3.0]), 4.0)
    for jacobian in (ge.jacfwd, ge.jacrev):
        found = jacobian(f, (0, 1))(X, pair)
        assert_close(found["y"][0], np.einsum("ik,j->ijk", np.eye(3), pair[0]) * 4)
        assert_close(found["y"][1][0], np.einsum("i,jk->ijk", X, np.eye(2)) * 4)
        assert_close(found["y"][1][1], np.outer(X, pair[0]))
        assert_close(found["s"][0], np.cos(X))
    second, aux = ge.hessian(lambda x: (scipy.optimize.rosen(x), x * 2), has_aux=True)(X)
    assert_close(second, scipy.optimize.rosen_hess(X))
    assert_close(aux, X * 2)


def test_scipy_minimises_with_it():
    fit = scipy.optimize.minimize(ge.value_and_grad(scipy.optimize.rosen), np.zeros(5), jac=True)
    assert_close(fit.x, 1, 1e-5)


def test_mapped_axes():
    a, b = np.arange(24.0).reshape(2, 3, 4), np.arange(3.0)

    def f(pair, name, *, scale):
        return pair["a"].sum(0) * pair["b"] * scale, pair["c"] * len(name)

    first, second = ge.vmap(f, ({"a": 1, "b": 0, "c": None}, None), (-1, None))({"a": a, "b": b, "c": X}, "ab", scale=b)
    assert_close(first, (a.sum(0) * (b * b)[:, None]).T)
    assert_close(second, X * 2)
    assert_close(ge.vmap(ge.vmap(np.dot, (None, 0)), (0, None))(a[0], a[1]), a[0] @ a[1].T)
    assert_close(ge.vmap(lambda: X, axis_size=2)(), [X, X])
    assert ge.vmap(np.sin)(np.zeros((0, 3))).shape == (0, 3)


def test_a_function_that_is_transformed_anew_compiles_once_and_reads_its_state():
    def run(scale):
        return (gradient := ge.grad(lambda x: np.sum(x * x * scale)))(X), gradient._compiled

    for k in range(4):
        found, jitted = run(np.full(3, float(k)))
        assert_close(found, 2 * k * X)
    assert jitted.cache_info().misses == 1


def test_in_any_order_with_jit():
    cube = ge.jit(lambda x: np.sum(x**3))
    for f in (ge.grad(cube), ge.jit(ge.grad(cube)), ge.jit(lambda x: ge.grad(cube)(x)), ge.vmap(ge.jit(ge.grad(cube)))):
        assert_close(f(X), 3 * X * X)
    assert ge.grad(ge.grad(ge.grad(lambda t: t**4)))(2.0) == 48
    assert ge.grad(lambda t: t * ge.stop_gradient(t))(0.1) == 0.1
    assert ge.grad(lambda a: a * ge.grad(lambda b: a + b)(1.0))(1.0) == 1  # the two are not confused
    assert_close(ge.jit(lambda: ge.grad(np.sum)(np.ones(2)))(), 1)
    assert_close(pickle.loads(pickle.dumps(ge.grad(np.sum)))(X), 1)


def test_a_method_and_a_graph_builder():
    class Model:
        weight = 3.0

        def loss(self, x):
            return self.weight * x.sum()

    assert_close(ge.grad(Model().loss)(X), 3)
    builder = GraphBuilder("slope")
    x = builder.create_input(name="x", shape=["n"], dtype=np.float64)
    assert_close(ge.compile(builder.build([ge.grad(lambda x: np.sum(x * x))(x)])).run([X])[0], 2 * X)


def test_a_pullback_keeps_what_it_was_made_with():
    x, scale, rng = X.copy(), np.ones(3), np.random.default_rng(0)
    y, pullback = ge.vjp(lambda x: x * x * scale * rng.normal(size=3), x)
    x[:], scale[:] = 7, 9
    for cotangent in (1.0, 2.0):
        assert_close(pullback(np.full(3, cotangent))[0], 2 * y / X * cotangent)


def test_a_pullback_with_sizes_that_keep_changing():
    for n in range(2, 9):
        y, pullback = ge.vjp(lambda x: x[:, None] * np.ones(n + 1), np.ones(n))  # noqa: B023
        assert_close(pullback(y)[0], np.full(n, n + 1))


def test_draws_and_prints_under_a_gradient(capsys):
    def noisy(x, rng):
        x = x * (rng.random(3) > 0.3)
        for _ in range(12):
            x = x * rng.normal(size=3)
        print("total", round(float(x.sum()), 9))
        return x.sum() * rng.normal()

    ours, theirs = np.random.default_rng(1), np.random.default_rng(1)
    for _ in range(2):
        value, slope = ge.value_and_grad(noisy)(X, ours)
        shown = capsys.readouterr().out
        assert_close([value, slope @ X], noisy(X, theirs))
        assert shown == capsys.readouterr().out


def test_a_branch_that_cannot_be_staged_is_followed():
    def f(x):
        return np.sum((x[:1] if x[0] > 0 else x * x) * 2)

    assert_close([ge.grad(f)(X), ge.grad(f)(-X)], [[2, 0, 0], -4 * X])
    with pytest.raises(TraceError, match="may differ between the items"):
        ge.vmap(f)(np.stack([X, -X]))


def test_a_training_loop_in_one_call():
    def train(w, x):
        losses = []
        for _ in range(30):
            value, slope = ge.value_and_grad(lambda w: np.sum((w - x) ** 2))(w)
            w -= 0.25 * slope
            losses.append(value)
        return losses

    w = np.zeros(3)
    assert_close(ge.jit(train)(w, X), np.sum(X * X) / 4.0 ** np.arange(30), atol=1e-14)
    assert_close(w, X)


def test_the_function_updates_its_own_copy():
    def f(x):
        x *= x
        return x.sum()

    x = X.copy()
    assert_close([ge.grad(f)(x), x], [2 * X, X])


@ge.custom_vjp
def clipped(x, limit):
    return x


clipped.defvjp(lambda x, limit: (x, limit), lambda limit, ct: (np.clip(ct, -limit, limit), None))


@ge.custom_vjp
def exponential(a):
    return scipy.linalg.expm(a)


exponential.defvjp(lambda a: (exponential(a), a), lambda a, ct: (scipy.linalg.expm_frechet(a.T, ct)[1],))


def test_a_custom_derivative():
    def f(x):
        return np.sum(clipped(x, 1.5) ** 2 + ge.stop_gradient({"x": x})["x"] * x)

    expected = np.clip(2 * X, -1.5, 1.5) + X
    assert f(X) == 2 * X @ X
    for gradient in (ge.grad(f), ge.vmap(ge.grad(f)), ge.grad(lambda x: ge.vmap(f)(x).sum())):
        assert_close(gradient(X), expected)
    a = np.outer(X, X[::-1]) / 4
    step = np.eye(3) * 1e-6
    slope = (np.sum(scipy.linalg.expm(a + step) ** 2) - np.sum(scipy.linalg.expm(a - step) ** 2)) / 2e-6
    assert_close(np.trace(ge.grad(lambda a: np.sum(exponential(a) ** 2))(a)), slope, 1e-6)
    y, pullback = ge.vjp(exponential, a)
    assert_close(np.trace(pullback(2 * y)[0]), slope, 1e-6)


def test_a_custom_derivative_serves_both_modes_and_every_order():
    power = ge.custom_vjp(lambda n, x: np.floor(x * 1e15) ** n / 1e15**n, nondiff_argnums=(0,))
    power.defvjp(lambda n, x: (y := power(n, x), (x, y)), lambda n, kept, ct: (ct * n * kept[1] / kept[0],))
    assert_close(ge.jvp(lambda x: power(3, x), (X,), (X,))[1], 3 * X**3)
    assert_close(ge.hessian(lambda x: power(3, x).sum())(X), np.diag(6 * X))


def test_a_checkpoint_saves_memory():
    def deep(x, wrap):
        def block(x):
            for _ in range(4):
                x = np.tanh(x @ np.eye(64, dtype=np.float32))
            return x

        for _ in range(6):
            x = wrap(block)(x)
        return x.sum()

    x = np.ones((512, 64), np.float32)
    plain, thrifty = (ge.jit(ge.grad(deep)).compile(x, wrap) for wrap in (lambda f: f, ge.checkpoint))
    assert_close(thrifty.run([x])[0], plain.run([x])[0], 1e-5)
    sizes = [model.memory_sizes()[0] for model in (plain, thrifty)]
    assert sizes[1] < 0.6 * sizes[0]


def test_the_gradient_of_an_imported_model():
    weights = np.random.default_rng(0).normal(size=(4, 2, 3, 3))
    proto, feeds = one_node(
        "Conv", [np.ones((1, 2, 6, 7)), weights], {"strides": [2, 1], "pads": [1, 0, 1, 1]}, constants=[1]
    )
    model = ge.compile(proto)
    check_derivatives(lambda x: [model.run({"x0": x}), model.run([x * x])], [np.cumsum(feeds["x0"], 2)])


@pytest.mark.parametrize("options", [{}, {"precision_mode": "force_fp16"}])
def test_a_training_step_is_saved_and_estimated(tmp_path, options):
    def step(w, x):
        slopes = ge.vmap(ge.grad(lambda w, x: np.sum(ge.checkpoint(np.tanh)(clipped(x @ w, 9.0)))), (None, 0))(w, x)
        return w - 0.1 * slopes.mean(0), ge.jvp(np.sin, (w,), (w,))[1]

    w, x = (np.random.default_rng(0).normal(size=shape).astype(np.float32) / 4 for shape in ((16, 8), (32, 16)))
    model = ge.jit(step, **options).compile(w, x)
    model.save(tmp_path / "step.om")
    expected = w - 0.1 * x.T @ (1 - np.tanh(x @ w) ** 2) / 32, np.cos(w) * w
    for trust in (True, False):
        assert_close(
            ge.load(tmp_path / "step.om", trust_code=trust).run([w, x]), expected, atol=2e-3 if options else 1e-6
        )
    assert model.report()["tasks"]


STATE, LOG = np.zeros(3), []


def writes_array(x):
    STATE[:] = x
    return x.sum()


def leaks(x):
    kept = []
    ge.grad(lambda x: kept.append(x * 2) or x.sum())(x)
    return kept[0] + 1


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ge.grad(np.sin)(X), ShapeError, r"sin to return a scalar, not f64\[3\]"),
        (lambda: ge.grad(lambda x: (x.sum(), x))(X), ShapeError, "has_aux"),
        (lambda: ge.grad(lambda x: None)(X), ShapeError, "scalar"),
        (lambda: ge.grad(np.sum, has_aux=True)(X), TraceError, "does not return a pair"),
        (lambda: ge.grad(lambda ids: ids.sum() * 1.0)(np.arange(3)), DTypeError, "argument ids, which is of int64"),
        (lambda: ge.grad(lambda p: p["n"] * 1.0)({"n": 3}), DTypeError, "argument p.n, which is an int"),
        (lambda: ge.grad(lambda s: 1.0)("text"), TraceError, "argument s holds a str"),
        (lambda: ge.grad(np.argmax)(X), DTypeError, "real float"),
        (lambda: ge.grad(lambda x: x.sum() * 1j)(X), DTypeError, "holomorphic"),
        (lambda: ge.grad(np.sum, 1)(X), ArgumentError, "argnums=1"),
        (lambda: ge.grad(np.sum, "x"), ArgumentError, "argnums"),
        (lambda: ge.grad(X), ArgumentError, "takes a function"),
        (
            lambda: ge.grad(lambda x: scipy.ndimage.laplace(x).sum())(X),
            UnsupportedError,
            "correlate1d at .*\n.*test_interface",
        ),
        (lambda: ge.grad(lambda x: (x.view(np.int64) + 1).view(float).sum())(X), UnsupportedError, "no derivative"),
        (lambda: ge.grad(writes_array)(X), TraceError, "under grad writes to STATE"),
        (lambda: ge.grad(lambda x: LOG.append(x) or x.sum())(X), TraceError, "under grad writes to LOG"),
        (lambda: ge.jit(leaks)(X), TraceError, "outside its own trace"),
        (lambda: ge.jvp(np.sin, (X,), (X[:2],)), ShapeError, "the tangent"),
        (lambda: ge.jvp(np.sin, X, X), ArgumentError, "tuples"),
        (lambda: ge.vjp(np.sin, X)[1]((X, X)), TraceError, "cotangent"),
        (lambda: ge.vmap(lambda a, b: a + b)(X, X[:2]), ShapeError, "3 items of argument a, but 2 of argument b"),
        (lambda: ge.vmap(lambda a, b: a + b)(X, 2.0), AxisError, "argument b"),
        (lambda: ge.vmap(np.add, (0,))(X, X), ArgumentError, "in_axes"),
        (lambda: ge.vmap(np.sin, None)(X), ArgumentError, "no axis"),
        (lambda: ge.vmap(np.sin, 0, None)(X), ShapeError, "differs between the items"),
        (lambda: ge.vmap(lambda x: x + np.random.rand())(X), TraceError, "under vmap draws"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
    assert not STATE.any()
    assert not LOG


def test_what_padding_repeats_is_added_up():
    assert_close(ge.grad(lambda x: (np.pad(x, 2, "edge") * x[0, 0]).sum())(np.ones((2, 3))), [[51, 3, 9], [9, 3, 9]])
