"""The fused attention kernel against the same functions in float64 NumPy."""

import re

import numpy as np
import pytest

import ge
from ge.es_api import es_all as es
from ge.ops.core.interpreter import lower
from ge.passes.host import attention
from ge.passes.simplify.builtin import simplify

rng = np.random.default_rng(0)


def floats(*shape):
    return rng.standard_normal(shape, np.float32)


def softmax(x, axis=-1):
    e = np.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def plain(q, k, v):
    return softmax(q @ k.mT / 3) @ v


def causal(q, k, v):
    keys, queries = np.arange(k.shape[-2], like=q), np.arange(q.shape[-2], like=q) + (k.shape[-2] - q.shape[-2])
    return softmax(np.where(keys <= queries[:, None], q @ k.mT * 0.2, -np.inf)) @ v


def check(compiled, function, *arrays, tolerance=2e-5):
    with np.errstate(all="ignore"):
        expected = function(*(x.astype(np.float64) if x.dtype.kind == "f" else x for x in arrays))
    np.testing.assert_allclose(compiled(*arrays), expected, atol=tolerance, rtol=0)


def is_fused(compiled, *arrays):
    """Whether nothing as large as one matrix of scores is stored."""
    return compiled.compile(*arrays).report()["no_reuse_bytes"] < arrays[0].shape[-2] * arrays[1].shape[-2] * 4


@pytest.mark.usefixtures("every_target")
def test_grouped_causal_heads_of_any_length():
    compiled = ge.jit(causal, dynamic={"q": {0: "b", 3: "m"}, "k": {0: "b", 3: "n"}, "v": {0: "b", 3: "n"}})
    for b, m, n in [(2, 300, 700), (1, 1, 1), (1, 1, 130), (3, 7, 7), (1, 33, 65), (0, 4, 4), (2, 0, 3), (1, 520, 520)]:
        arrays = floats(b, 2, 3, m, 20), floats(b, 2, 1, n, 20), floats(b, 2, 1, n, 40)
        check(compiled, causal, *arrays)
    assert compiled.cache_info().misses == 1
    assert is_fused(compiled, *arrays)


@pytest.mark.parametrize(
    ("m", "n", "d", "e", "dtype"),
    [
        (1, 600, 64, 64, np.float32),
        (197, 197, 64, 64, np.float32),
        (70, 150, 512, 512, np.float64),
        (9, 9, 1, 2, np.float32),
    ],
)
def test_static_shapes(m, n, d, e, dtype):
    arrays = [x.astype(dtype) for x in (floats(3, m, d), floats(3, n, d), floats(3, n, e))]
    check(compiled := ge.jit(plain), plain, *arrays)
    assert compiled.compile(*arrays).report()["host_kernels"] == 1


def test_any_function_of_the_scores_and_of_the_result_is_fused():
    def function(q, k, v, bias, residual):
        scores = np.tanh((q * 0.5) @ (k / 3).mT) * 30 + bias
        return np.maximum(softmax(scores) @ v, 0).transpose(1, 0, 2) + residual

    arrays = floats(2, 50, 24), floats(2, 90, 24), floats(2, 90, 8), floats(50, 90), floats(50, 2, 8)
    check(compiled := ge.jit(function), function, *arrays)
    assert is_fused(compiled, *arrays)


@pytest.mark.parametrize("zeroes_nan", [False, True])
def test_masked_rows_nans_and_infinities(zeroes_nan):
    def function(q, k, v, mask):
        weights = softmax(q @ k.mT + mask)
        return (np.where(np.isnan(weights), np.zeros(1, q.dtype), weights) if zeroes_nan else weights) @ v

    q, k, v, mask = floats(24, 16), floats(1200, 16), floats(1200, 16), np.zeros((24, 1200), np.float32)
    mask[0, :1100] = mask[1] = mask[2, 5:] = mask[8:16, 40:] = mask[16:] = -np.inf
    mask[3, 700], mask[4, 2], q[5, 0] = np.inf, np.nan, np.nan
    mask[6] = mask[17] = np.finfo(np.float32).min  # every key weighs the same
    check(compiled := ge.jit(function), function, q, k, v, mask)
    assert is_fused(compiled, q, k, v, mask)


def attend_of(function, *arrays):
    graph = attention.apply(simplify(lower(ge.jit(function).trace(*arrays))))
    (node,) = (node for node in graph.nodes if node.type == "attend")
    return node


@pytest.mark.parametrize("like", [True, False])
def test_the_unwritten_part_of_a_cache_is_not_read(like):
    def function(q, k, v, length):
        is_written = np.arange(2048, like=q if like else None) < length
        return softmax(np.where(is_written, q @ k.mT, -np.inf)) @ np.where(is_written[:, None], v, 0)

    q, k, v = floats(3, 16), floats(2048, 16), floats(2048, 16)
    k[70:] = v[70:] = np.nan
    compiled = ge.jit(function)
    for length in (70, 1, 0, -5, 71, 4000):
        check(compiled, function, q, k, v, np.array(length))
    assert attend_of(function, q, k, v, 70).operands[3] is not None


def test_heads_that_share_a_cache_are_rows_of_one_matrix(caplog):
    def step(q, k, v, last):
        is_written = np.arange(64, like=q) <= last
        return softmax(np.where(is_written, q @ k.mT, -np.inf)) @ np.where(is_written[:, None], v, 0)

    with caplog.at_level("DEBUG", "ge"):
        ge.jit(step).compile(floats(2, 3, 5, 16), floats(2, 1, 64, 16), floats(2, 1, 64, 16), 20)
    (kernel,) = (text for text in caplog.messages if text.startswith("kernel") and "attend" in text)
    assert re.findall(r"< (\d+)", kernel.splitlines()[1]) == ["2", "15", "16"]


def test_a_nan_score_counts_though_its_value_is_unwritten():
    def function(q, k, v, length):
        weights = softmax(q @ k.mT)
        return np.where(np.isnan(weights), 0, weights) @ np.where(np.arange(40)[:, None] < length, v, 0)

    q, k, v = floats(3, 16), floats(40, 16), floats(40, 16)
    k[30] = np.nan
    check(ge.jit(function), function, q, k, v, np.array(20))


def test_key_lengths_say_where_a_cache_ends():
    def function(q, k, v, lengths):
        return es.ScaledDotProductAttention(q, k, v, key_lengths=lengths)

    q, k, v, lengths = floats(2, 4, 3, 16), floats(2, 2, 700, 16), floats(2, 2, 700, 16), np.array([5, 601])
    for n, length in enumerate(lengths):
        k[n, :, length:] = v[n, :, length:] = np.nan
    result = ge.jit(function)(q, k, v, lengths)
    for n, length in enumerate(lengths):
        keys, values = (x[n, :, :length].repeat(2, 0) for x in (k, v))
        np.testing.assert_allclose(result[n], softmax(q[n] @ keys.mT / 4) @ values, atol=1e-5)
    assert attend_of(function, q, k, v, lengths).operands[3] is not None


MASKINGS = {
    "selected": lambda scores, mask, bias: np.where(mask, scores * 0.25, -np.inf),
    "finite filler": lambda scores, mask, bias: np.where(~mask, -1e30, scores),
    "added": lambda scores, mask, bias: scores / 4 + np.where(mask, 0, -np.inf).astype(scores.dtype),
    "added, finite": lambda scores, mask, bias: np.tanh(scores) * 9 + (~mask).astype(scores.dtype) * -1e30,
    "bias outside": lambda scores, mask, bias: np.where(mask, scores, -np.inf) + bias,
    "bias inside": lambda scores, mask, bias: np.where(mask, scores + bias, -np.inf),
    "unknown scale": lambda scores, mask, bias: np.where(mask, scores * bias[0, 0] + bias, -np.inf),
}


@pytest.mark.parametrize("zeroes_nan", [False, True])
@pytest.mark.parametrize("masking", MASKINGS)
def test_special_values_reach_what_they_reach_in_numpy(masking, zeroes_nan):
    def function(q, k, v, bias, mask):
        weights = softmax(MASKINGS[masking](q @ k.mT, mask, bias))
        return (np.where(np.isnan(weights), 0, weights) if zeroes_nan else weights) @ v

    compiled, random = ge.jit(function), np.random.default_rng(1)
    mask = np.arange(600) <= np.arange(30)[:, None] * 19
    for _ in range(60):
        arrays = [
            random.integers(-2, 3, shape).astype(np.float32) for shape in [(30, 8), (600, 8), (600, 20), (30, 600)]
        ]
        for _ in range(random.integers(1, 3)):
            which = random.integers(4)
            huge = [2.0**110, -(2.0**110)] if which != 2 else []
            arrays[which].flat[random.integers(arrays[which].size)] = random.choice([np.nan, np.inf, -np.inf, *huge])
        with np.errstate(all="ignore"):
            np.testing.assert_allclose(compiled(*arrays, mask), function(*arrays, mask), atol=1e-4)
    assert attend_of(function, *arrays, mask).operands[2] is not None


@pytest.mark.parametrize(("dtype", "lows"), [(np.float32, [-60, -95, -120]), (np.float16, [-10, -14, -30])])
def test_an_infinite_value_meets_the_weight_that_a_plain_softmax_gives(dtype, lows):
    """A subnormal weight keeps it. One that is 0, though only in two steps, makes it NaN."""

    def function(q, k, v):
        return es.SoftmaxV2(q @ k.mT) @ v

    q, k, v = np.ones((4, 1), dtype), np.full((1500, 1), lows[0], dtype), np.ones((1500, 4), dtype)
    k[:500], k[-1], k[1], k[2] = lows[2], 0, lows[0], lows[1]
    v[1, 0] = v[2, 1] = v[3, 2] = np.inf
    np.testing.assert_allclose(ge.jit(function)(q, k, v), [[np.inf, np.inf, np.nan, 1]] * 4, rtol=2e-2)


def test_large_values_do_not_overflow_before_they_are_divided():
    check(
        ge.jit(plain), plain, floats(20, 8) * 0, floats(100, 8), np.full((100, 8), 2.0**127, np.float32), tolerance=1e33
    )


def other_axis(q, k, v):
    return softmax(q @ k.mT, 0) @ v


def weights_too(q, k, v):
    weights = softmax(q @ k.mT)
    return weights @ v + weights[:, :16]


def scores_too(q, k, v):
    scores = q @ k.mT
    return softmax(scores) @ v + scores[:, :16]


def another_maximum(q, k, v):
    scores = q @ k.mT
    e = np.exp(scores - scores.max(0))
    return (e / e.sum(-1, keepdims=True)) @ v


def small_filler(q, k, v):
    return softmax(np.where(np.arange(40) < 3, q @ k.mT - 20, -10.0)) @ v


def two_products(q, k, v):
    return softmax(q @ k.mT + (k @ v.mT).T) @ v


@pytest.mark.parametrize("function", [other_axis, weights_too, scores_too, another_maximum, small_filler, two_products])
def test_what_only_looks_like_attention(function):
    check(ge.jit(function), function, floats(40, 16), floats(40, 16), floats(40, 16))


def test_half_floats():
    def function(q, k, v):
        return es.SoftmaxV2(q @ k.mT * np.float16(0.25)) @ v

    arrays = [floats(2, 60, 16).astype(np.float16) for _ in range(3)]
    check(compiled := ge.jit(function), function, *arrays, tolerance=4e-3)
    assert is_fused(compiled, *arrays)


def test_the_workspace_of_many_layers_grows_linearly():
    def layers(x, start):
        keys = np.arange(x.shape[1], dtype=np.int32, like=x)
        is_visible = (keys <= start + keys[:, None]) & (keys > keys[:, None] - 1000)
        for _ in range(10):
            x = softmax(np.where(is_visible, x @ x.mT, -np.inf)) @ x
        return x

    model = ge.jit(layers, dynamic={"x": {1: "n"}}).compile(floats(2, 9, 16), 0)
    short, long = (model.report({"x": [2, n, 16]})["workspace_bytes"] for n in (512, 5120))
    assert long <= 10 * short


def test_an_exported_layer_stores_only_its_cache_and_its_queries():
    """Heads are repeated by a reshape, rotation is a concat, and numbers are vectors of one element."""

    def layer(q, k, past, angles):
        q, k = (x * angles + np.concatenate([-x[..., 16:], x[..., :16]], -1) * angles for x in (q, k))
        cache = np.concatenate([past, k], 1)
        repeated = np.broadcast_to(cache[:, None], (2, 3, *cache.shape[1:])).reshape(6, *cache.shape[1:])
        weights = softmax(q * np.float32([0.4]) @ (repeated.mT * np.float32([0.4])))
        return np.where(np.isnan(weights), np.float32([0]), weights) @ repeated

    compiled = ge.jit(layer, dynamic={"q": {1: "new"}, "k": {1: "new"}, "past": {1: "past"}, "angles": {0: "new"}})
    for new, past in [(5, 40), (1, 0)]:
        arrays = floats(6, new, 32), floats(2, new, 32), floats(2, past, 32), floats(new, 32) / 2
        check(compiled, layer, *arrays)
    assert compiled.compile(*arrays).report()["host_kernels"] == 4


@pytest.mark.parametrize(("heads", "rows", "keys"), [(1, 1, 200), (4, 1, 200), (2, 40, 200), (2, 5, 4)])
def test_only_a_query_that_sees_no_key_gives_zeros(heads, rows, keys):
    def function(q, k, v, mask):
        return es.ScaledDotProductAttention(q, k, v, None, mask, scale=1 / 3)

    q, k, v = floats(3, heads, rows, 8), floats(3, heads, keys, 8), floats(3, heads, keys, 8)
    mask = np.ones((3, 1, 1, keys), bool)
    q[0, 0, 0, 0], mask[1] = np.nan, False
    expected = np.where(mask[..., :1], plain(q, k, v), 0)
    compiled = ge.jit(function)
    np.testing.assert_allclose(compiled(q, k, v, mask), expected, atol=2e-5)
    graph = attention.apply(simplify(lower(compiled.compile(q, k, v, mask).graph)))
    assert ("attend" in {node.type for node in graph.nodes}) == (keys > 8)
