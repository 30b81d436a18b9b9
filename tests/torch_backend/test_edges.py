"""Where eager PyTorch and the obvious translation part: through `torch.compile`, with real kernels."""

import itertools
import warnings

import pytest
import torch
import torch.nn.functional as F

import ge
from ge.frontends.torch.registry import TRANSLATORS
from tests.torch_backend.differential import INF, NAN, reordered, sprinkled
from tests.torch_backend.harness import assert_same, record_graphs, strictly

pytestmark = pytest.mark.models

tensor = torch.tensor


@pytest.fixture
def interpreted(monkeypatch):
    return record_graphs(monkeypatch, interpreted=True)


def check(function, *arguments, tolerance=1e-4, **settings):
    assert_same(strictly(function, **settings)(*arguments), function(*arguments), tolerance, check_stride=True)


def test_running_totals_do_not_drift():
    check(lambda x: [x.cumsum(0), (1 + x * 1e-5).cumprod(0), x.sum()], torch.full([2_000_000], 0.1), tolerance=1e-6)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_logarithms_are_exact_at_powers(dtype):
    twos, tens = (tensor([base**k for k in range(10, 20)], dtype=dtype) / base**10 for base in (2.0, 10.0))
    check(lambda a, b: [(a * 8192).log2(), b.log10().floor(), b.log10().ceil()], twos, tens, tolerance=0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_floats_round_a_scalar_except_as_a_factor_or_divisor(dtype):
    def f(x, z):
        rounded = x + 1.7, 1.7 - x, x % 1.7, x.fmod(1.7), 100.3 % x, z * x, z / x, z // x, x.add(x, alpha=1.7), x + z
        return *rounded, x * 1.7, x / 1.7, x * z, x // 0.1

    check(f, sprinkled(torch.randn(256).to(dtype) * 9, [1.7, -1.7], 0.1), tensor(1.7), tolerance=0)


def test_zeros_keep_their_signs():
    def f(x):
        results = x.relu(), F.relu6(x), x.clamp(0, 1), x.clamp(max=0), x % 1.5, x % -1.5, F.softshrink(x)
        return [1 / y for y in results]

    check(f, tensor([0.0, -0.0, 3, -3, 0.25, -0.25] * 16))


def test_limits_that_cross_or_are_nan():
    def f(x):
        return x.clamp(2, -1), x.clamp(0, -1), x.clamp(x.flip(0), x * 0), x.clamp(NAN, 1), x.clamp(max=NAN)

    check(f, tensor([0.0, 1, -3, 5, INF, -INF, NAN, 2]))


def test_conversions_between_floats_and_narrow_integers():
    check(lambda x: [x.byte(), x.char(), x.short(), x.bool()], tensor([-1.0, -0.5, -130.7, 255.9, 300, 70000] * 8))


def test_statistics_of_equal_values_and_far_from_zero():
    def f(x, mean, variance):
        trained = F.batch_norm(x, mean, variance, training=True, eps=1e-12), F.instance_norm(x, eps=1e-12)
        return *trained, F.group_norm(x, 2, eps=1e-12), x.var((2, 3)), x.std(0), torch.var_mean(x, 3)[0], variance + 0

    compiled = strictly(f)
    for x in (torch.full([3, 4, 24, 24], 200.3), torch.randn(3, 4, 24, 24) + 1e5):
        exact = f(x.double() - x.flatten()[0], torch.zeros(4).double(), torch.ones(4).double())
        assert_same(compiled(x, torch.zeros(4), torch.ones(4)), exact, 1e-5, check_dtype=False)


def test_a_deviation_whose_square_is_beyond_float32():
    x = tensor([[1e30, -1e30, 3e29], [1e-30, -1e-30, 0]])
    torch.testing.assert_close(strictly(lambda x: x.std(1))(x), x.std(1), rtol=1e-6, atol=0)


@pytest.mark.parametrize("keys", [5, 70])
@pytest.mark.parametrize("is_additive", [False, True])
def test_masked_attention_has_nans_and_zeros_where_eager_mode_does(keys, is_additive):
    q, k, v = torch.randn(4, 2, 20, 16), *torch.randn(2, 4, 2, keys, 16)
    mask = torch.rand(4, 1, 20, keys) < 0.7
    mask[:, :, :2] = mask[..., keys // 2 + 1 :] = False
    q[0, 0, 1, 3] = q[0, 1, 7, 0] = k[1, 0, -1, 2] = v[2, 1, -1, 5] = NAN
    if is_additive:
        mask = torch.randn(mask.shape).masked_fill(~mask, -INF)
        mask[3, 0, 4, 1], mask[3, 0, 5, 0], mask[3, 0, 6] = INF, NAN, torch.finfo().min
    expected = F.scaled_dot_product_attention(q, k, v, mask)
    assert expected[0, 1, 7].isnan().all() and not expected[3, :, :2].any()
    assert_same(strictly(lambda *x: F.scaled_dot_product_attention(*x))(q, k, v, mask), expected)


@pytest.mark.parametrize("is_causal", [False, True])
def test_a_query_whose_scores_are_all_minus_infinity(is_causal):
    q, k, v = torch.rand(3, 1, 2, 20, 16) + 0.1
    q[0, 1, 7, 3] = -INF
    check(lambda *x: F.scaled_dot_product_attention(*x, is_causal=is_causal), q, k, v)


@pytest.mark.parametrize("function", [torch.quantile, torch.nanquantile])
def test_a_quantile_out_of_range(function):
    compiled, x = strictly(lambda x, q: function(x, q)), torch.randn(9)
    assert_same(compiled(x, tensor([0, 0.3, 1])), function(x, tensor([0, 0.3, 1])))
    with pytest.raises(RuntimeError, match="range"):
        compiled(x, tensor([-0.01, 0.3, 1]))


def test_the_fused_encoder_layer_with_a_sample_that_is_all_padding(interpreted):
    layer = torch.nn.TransformerEncoderLayer(8, 2, 12, 0, batch_first=True).eval()
    check(lambda x, padding: layer(x, None, padding), torch.randn(2, 5, 8), torch.arange(5) > tensor([[3], [-1]]))


RESIZINGS = [
    *({"mode": mode} for mode in ("nearest", "nearest-exact", "bilinear", "bicubic")),
    *({"mode": mode, "antialias": True} for mode in ("bilinear", "bicubic")),
    {"mode": "bilinear", "align_corners": True, "antialias": True},
]


@pytest.mark.parametrize("dtype", [torch.float32, torch.uint8])
@pytest.mark.parametrize("settings", RESIZINGS, ids=str)
def test_interpolation(interpreted, settings, dtype):
    def f(*images):
        targets = [{"scale_factor": (1.05, 1.5)}, {"scale_factor": (2.1, 0.3)}, {"size": (9 * 41, 7)}]
        return [F.interpolate(x, **target, **settings) for x in images for target in targets]

    small, wide = ((torch.rand(1, 4, 9, width) * 255).to(dtype) for width in (8, 150))
    # Whether a weight at the rim of a widened cubic rounds to 0, and so makes NaN of an infinity, is up to the CPU.
    special = [NAN] if settings == {"mode": "bicubic", "antialias": True} else [INF, NAN]
    small = sprinkled(small, special, 0.02) if dtype.is_floating_point else small
    check(f, small, wide, reordered(wide), tolerance=1e-3)


def test_positions_on_a_long_axis_are_rounded_as_in_eager_mode():
    def f(x):
        return [F.interpolate(x, 170_001, mode=mode) for mode in ("linear", "nearest", "nearest-exact")]

    check(f, torch.randn(1, 1, 100_003))


def test_resampling_and_searching_with_symbolic_sizes(interpreted):
    def f(x, edges):
        modes = [{"mode": "nearest"}, {"mode": "bilinear"}, {"mode": "bicubic", "antialias": True}]
        targets = [{"scale_factor": 2}, {"size": (7, 5)}, {"scale_factor": 1.05}]
        resized = [F.interpolate(x, **mode, **target) for mode, target in zip(modes, targets, strict=True)]
        resized.append(F.interpolate(x, (7, 5), mode="bilinear", antialias=True))
        return *resized, torch.bucketize(x, edges), x.var((0, 2)), F.max_pool1d(x[0], 2), F.one_hot(x.argmax(1), 3)

    compiled = strictly(f, dynamic=True)
    for height, width, count in [(9, 11, 6), (7, 24, 17), (30, 5, 8)]:
        arguments = torch.randn(2, 3, height, width), torch.randn(count).sort()[0]
        assert_same(compiled(*arguments), f(*arguments))


@pytest.mark.parametrize("rank", [2, 3])
def test_grid_sample_at_ties_and_positions_that_are_not_finite(interpreted, rank):
    def f(x, grid):
        modes = ("nearest", "bilinear", "bicubic")[: 5 - rank]
        choices = itertools.product(modes, ("zeros", "border", "reflection"), (False, True))
        return [F.grid_sample(x, grid, *choice) for choice in choices]

    grid = sprinkled(torch.randint(-30, 30, [1, *[8] * rank, rank]) / 8, [INF, -INF, NAN], 0.1)
    check(f, torch.randn(1, 2, *[4, 5, 8][:rank]), grid)


LAYOUTS = {
    "roll": lambda x: x.roll(1, 0),
    "channel_shuffle": lambda x: F.channel_shuffle(x, 2),
    "pad": lambda x: F.pad(x, [1] * 6, "replicate"),
    "batch_norm": lambda x: F.batch_norm(x[..., 0], x[0, :, 0, 0] + 1, x[0, :, 0, 0] + 2, training=True),
    "max_pool1d": lambda x: F.max_pool1d(x[..., 0], 2, 1),
    "one_hot": lambda x: F.one_hot(x.long(), 99),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("op", LAYOUTS)
def test_results_lie_in_memory_as_in_eager_mode(interpreted, op, dynamic):
    def f(x):
        y = LAYOUTS[op](x)
        return y, y.as_strided((6,), (1,)) + 1

    check(f, reordered(torch.arange(96.0).reshape(2, 4, 3, 4)), dynamic=dynamic)


X = torch.arange(12.0).reshape(3, 4) / 12
# A function, an argument that it takes, and one that it refuses.
ERRORS = {
    "floor division": (lambda n: 7 // n, [1, 2], [1, 0]),
    "truncated division": (lambda n: n.div(n.flip(0), rounding_mode="trunc"), [1, 2], [1, 0]),
    "remainder": (lambda n: 7 % n, [1, 2], [1, 0]),
    "fmod": (lambda n: n.fmod(n[1]), [1, 2], [1, 0]),
    "division of numbers": (lambda n: X + 7 // n.item(), 2, 0),
    "embedding": (lambda n: F.embedding(n, X), [0, 2], [0, -1]),
    "one_hot, negative": (lambda n: F.one_hot(n, 3), [0, 2], [0, -1]),
    "one_hot, large": (lambda n: F.one_hot(n, 3), [0, 2], [0, 3]),
    "gather": (lambda n: X.gather(1, n), [[3]], [[-1]]),
    "index_fill": (lambda n: X.index_fill(1, n, 5), [-4], [-5]),
    "narrow": (lambda n: X.narrow(1, n, 2) + 1, 2, 3),
    "max_unpool": (lambda n: F.max_unpool1d(X[None, :1, :2], n, 2), [[[0, 3]]], [[[0, -1]]]),
    "cross_entropy": (lambda n: F.cross_entropy(X, n), [0, -100, 3], [0, -1, 3]),
    "multi_margin_loss": (lambda n: F.multi_margin_loss(X, n), [0, 1, 3], [0, -1, 3]),
    "multilabel_margin_loss": (lambda n: F.multilabel_margin_loss(X[0], n), [3, -1, 1, 0], [3, -2, 1, 0]),
    "binary_cross_entropy": (lambda p: F.binary_cross_entropy(p, X[0]), [0, 0.5, 1, 1], [0, 0.5, 1.5, 1]),
    "repeats": (lambda n: X.repeat_interleave(n, 0, output_size=3), [2, 0, 1], [2, -1, 2]),
    "output_size": (lambda n: X.repeat_interleave(n, 0, output_size=3), [2, 0, 1], [1, 0, 1]),
    "offsets": (lambda n: F.embedding_bag(tensor([0, 2, 1]), X, n), [0, 2], [1, 2]),
    "sorter": (lambda n: torch.searchsorted(X[0], X, sorter=n), [0, 1, 2, 3], [0, 1, 2, 4]),
}


@pytest.mark.parametrize("case", ERRORS)
def test_values_that_eager_mode_refuses(case):
    function, good, bad = ERRORS[case]
    compiled = strictly(function)
    assert_same(compiled(tensor(good)), function(tensor(good)))
    with pytest.raises((RuntimeError, IndexError, ZeroDivisionError)):
        function(tensor(bad))
    with pytest.raises(RuntimeError if case == "narrow" else ge.GEError):  # PyTorch runs its own assertions
        compiled(tensor(bad))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.half().masked_fill(x > 0, -1e9),
        lambda x: x.byte().clamp(max=300),
        lambda x: x.long() // 0,
        lambda x: x.heaviside(x[0, 0].double()),
    ],
)
def test_settings_that_eager_mode_refuses(interpreted, function):
    with pytest.raises(RuntimeError) as theirs:
        function(X)
    with pytest.raises(RuntimeError) as ours, pytest.warns(UserWarning, match="fails in eager mode"):
        torch.compile(function, backend="ge")(X)
    assert str(ours.value) == str(theirs.value)


def test_an_assertion_within_a_branch_holds_only_there():
    def checked(x):
        torch._assert_async(x[1] > 0, "the second must be positive")
        return x + 1

    compiled = strictly(lambda x: torch.cond(x[0] > 0, checked, torch.neg, (x,)))
    assert [compiled(tensor(x)).tolist() for x in ([1.0, 1], [-1.0, -1])] == [[2, 2], [1, 1]]
    with pytest.raises(RuntimeError, match="the second must be positive"):
        compiled(tensor([1.0, -1]))


def test_an_argument_that_a_translator_lacks_is_left_to_pytorch(interpreted, monkeypatch):
    div = TRANSLATORS["aten.div"]
    monkeypatch.setitem(TRANSLATORS, "aten.div", lambda call, a, b: div(call, a, b))
    check(lambda x: x.div(0.3), X)
    with warnings.catch_warnings(record=True, action="always") as caught:
        floored = torch.compile(lambda x: x.div(0.3, rounding_mode="floor"), backend="ge")(X)
    assert any("its argument rounding_mode is unknown" in str(warning.message) for warning in caught)
    assert_same(floored, X // 0.3)


def test_ops_stay_whole_in_inference_mode_and_still_train_afterwards(interpreted):
    def f(x):
        resized = F.interpolate(x.roll(1, 0), scale_factor=1.5, mode="bilinear")
        return resized, F.softshrink(x), F.multi_margin_loss(x[0, 0], tensor([0, 1, 2])), F.max_pool1d(x[0], 2)

    x = reordered(torch.randn(2, 4, 3, 4))
    with torch.inference_mode():
        check(f, x.clone())
    with torch.enable_grad():
        x.requires_grad_()
        gradients = [
            torch.autograd.grad(sum(y.sum() for y in g(x)), x) for g in (torch.compile(f, backend="aot_eager"), f)
        ]
    assert_same(*gradients)
