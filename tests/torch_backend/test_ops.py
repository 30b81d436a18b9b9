"""ATen ops against eager PyTorch. The interpreter runs them, since their translation is what is tested."""

import pytest
import torch
import torch.nn.functional as F
from torch._decomp import decomposition_table

from ge.frontends.torch.registry import translator_of
from tests.torch_backend.harness import assert_same, record_graphs, strictly

pytestmark = pytest.mark.models

aten = torch.ops.aten
INF, NAN = float("inf"), float("nan")
UNARY = """abs acos acosh asin asinh atan atanh ceil cos cosh erf exp exp2 expm1 floor frac isfinite isinf isnan
    log log10 log1p log2 logical_not nan_to_num neg reciprocal relu round rsqrt sigmoid sign signbit sin
    sinh sqrt tan tanh trunc"""
BINARY = """add atan2 div eq fmax fmin ge gt le logical_and logical_or logical_xor lt maximum minimum mul ne sub"""
UNARY_OPS, BINARY_OPS = ([getattr(torch, name) for name in names.split()] for names in (UNARY, BINARY))
ACTIVATIONS = [
    *(F.celu, F.elu, F.gelu, F.glu, F.hardshrink, F.hardsigmoid, F.hardswish, F.hardtanh, F.leaky_relu, F.logsigmoid),
    *(F.mish, F.relu6, F.selu, F.silu, F.softplus, F.softshrink, F.softsign),
]


def special():
    return torch.tensor([0.0, -0.0, 0.5, -0.5, 1, -1, 2.5, -7.25, INF, -INF, NAN])


def floats(*shape):
    return lambda: torch.randn(shape)


def ints(low, high, *shape):
    return lambda: torch.randint(low, high, shape)


def assigned(x, key, value):
    x = x.clone()
    x[key] = value
    return x


CASES = {
    "unary": (lambda x: [f(x) for f in UNARY_OPS], special),
    "binary": (lambda x, n: [f(x[:, None], y) for f in BINARY_OPS for y in (x, n)], special, ints(-3, 3, 11)),
    "activations": (lambda x: [f(x * 3) for f in ACTIVATIONS] + [F.prelu(x, x[0]), F.softplus(x, 2, 1)], floats(3, 8)),
    "integers": (
        lambda a, b: [
            *(a / b, a // b, a % b, a.fmod(b), a.div(b, rounding_mode="trunc"), a**2, a**b, 2**-b, a.add(b, alpha=3)),
            *(a & b, a | 5, a ^ b, ~a, a << -b, a >> 1, a.sin(), a * 0.5, a > 0.5, a.clamp(-1.5, 2), a.byte() - 200),
        ],
        ints(-9, 9, 5, 6),
        ints(-4, 0, 6),
    ),
    "bools": (
        lambda x: [(b := x > 0) + b.T, b * b.T, b < b.T, b.sum(), b.any(0), b.all(), b.amax(1), b.cumsum(0), b.max(0)],
        floats(4, 4),
    ),
    "half scalars": (lambda x: [(h := x.bfloat16()) * 0.1, h / 3.3, h * x[0, 0], h + x, h > 0.1], floats(9, 9)),
    "reductions": (
        lambda x: [
            *(x.sum(), x.sum([0, 2], True), x.mean(1), x.prod(-1), x.amin([0, 1]), x.max(), x.min(1, True), x.argmax()),
            *(
                x.argmin(1),
                x.var(1),
                x.std([0, 2], correction=0),
                x.norm(dim=1),
                x.norm(3),
                x.logsumexp(0),
                x.aminmax(),
            ),
            *(x.cumsum(1), x.cumprod(0), x.cummax(2), x.sum().sum(0), x.softmax(1), x.log_softmax(0), x[:0].sum(0)),
        ],
        floats(3, 4, 5),
    ),
    "sorting": (
        lambda x: [x.sort(stable=True), x.sort(descending=True, stable=True), x[2:].topk(3), x.argmax(), x.max(0)],
        special,
    ),
    "distances": (
        lambda x: [torch.cdist(x, x[1:] + 1, 1.5), F.pdist(x), F.cosine_similarity(x, x.flip(0))],
        floats(5, 3),
    ),
    "views": (
        lambda x: [
            -y
            for y in (
                *(x.permute(2, 0, 1), x.flatten(1), x[1, ::2, -3:], x[None].squeeze(0), x[:, :1].expand(-1, 3, -1)),
                *(x.diagonal(1, 2, 1), x.unfold(2, 2, 2), (x + 1).as_strided((2, 3), (2, 5), 4), x.view(torch.int32)),
                *(*x.split([1, 3], 1), *x.chunk(2, -1), x.flip(0, 2), x.repeat(2, 1, 1, 2), x.roll(2, 2), x[:, 9:]),
            )
        ],
        floats(3, 4, 5),
    ),
    "joins and pads": (
        lambda x: [
            *(torch.cat([x, x.long(), torch.empty(0)], 1), torch.stack([x, -x], -1), F.pad(x, (1, -1, 0, 2), value=3)),
            *(F.pad(x, (2, 1, 0, 3), mode) for mode in ("reflect", "replicate", "circular")),
        ],
        floats(3, 4, 5),
    ),
    "creation": (
        lambda x: [
            *(torch.arange(x.shape[0]), torch.arange(1, 2, 0.25), torch.arange(9, 0, -2), torch.linspace(0, 1, 5)),
            *(
                torch.eye(3),
                x.new_ones(2),
                torch.full_like(x, 7),
                x.tril(1),
                x.triu(),
                torch.tensor([1.0, 2]) + x[0, 0],
            ),
        ],
        floats(4, 5),
    ),
    "gathers": (
        lambda x, i: [
            *(x[i - 2], x[:, i], x[i, :, i], x[:, i, i[0]], x.gather(1, i[None]), x.index_select(2, i[0]), x.take(i)),
            *(F.embedding(i, x[0]), F.one_hot(i, 3), torch.searchsorted(x[0, 0].sort()[0], x), x[x[..., 0] > 0]),
            *(F.embedding_bag(i, x[0], mode=mode, padding_idx=1) for mode in ("sum", "mean", "max")),
            x.repeat_interleave(i[:, 0], 1),
        ],
        floats(3, 4, 5),
        ints(0, 3, 4, 2),
    ),
    "scatters": (
        lambda x, i: [
            *(
                x.scatter(1, i, 2.0),
                x.scatter_add(0, i, x),
                x.index_add(1, i[0], x[:, :2], alpha=2),
                x.index_fill(0, i[0], 3),
            ),
            *(x.scatter_reduce(1, i, x, how, include_self=False) for how in ("sum", "prod", "mean", "amax", "amin")),
            *(
                assigned(x, (slice(1, None, 2), 2), 7),
                assigned(x, x > 0, 0),
                assigned(x, (slice(None), i[0]), x[:, :1]),
            ),
            *(x.index_put((i, i), x[0, :2], True), x.masked_scatter(x > 0, x + 1), x.diagonal_scatter(x[0, :4])),
        ],
        floats(4, 5),
        ints(0, 3, 3, 2),
    ),
    "products": (
        lambda a, b: [
            *(a @ b, a[0] @ b, a @ b[:, 0], b[0] @ b[1], a.bmm(a.mT), F.linear(a, b.T, b[0]), F.linear(a[0, 0], b.T)),
            *(torch.addmm(b[0], a[0], b, beta=2, alpha=3), torch.einsum("bij,jk->kb", a, b), a.baddbmm(a, a.mT @ a)),
        ],
        floats(2, 3, 4),
        floats(4, 5),
    ),
    "normalisation": (
        lambda x, w: [
            *(F.layer_norm(x, x.shape[2:]), F.group_norm(x, 2, w, w), F.instance_norm(x), F.rms_norm(x, x.shape[2:])),
            *(F.batch_norm(x, w, w * w), F.batch_norm(x, None, None, w, training=True), F.normalize(x)),
            F.cross_entropy(x, x.argmin(1), w * w),
        ],
        floats(2, 4, 5),
        floats(4),
    ),
    "attention": (
        lambda q, k, m: [
            F.scaled_dot_product_attention(q, k, k, enable_gqa=True, is_causal=True),
            F.scaled_dot_product_attention(q, k[:, :1], k[:, :1], m > 1, scale=0.3),
            F.scaled_dot_product_attention(q[0, 0], k[0, 0], k[0, 1], m),
        ],
        *(floats(2, 4, 3, 8), floats(2, 2, 5, 8), floats(3, 5)),
    ),
    "convolution": (
        lambda x, w: [
            *(F.conv2d(x, w, w[:, 0, 0, 0], 2, (1, 2), 2, 2), F.conv1d(x[:, :2, 0], w[..., 0], padding="same")),
            *(F.conv_transpose2d(x, w, None, 2, 1, 1, 2), F.conv3d(x[:, None], w[:, None]), F.conv2d(x[0, :2], w)),
            *(F.fold(F.unfold(x, 2), x.shape[2:], 2), F.pixel_shuffle(x, 2)),
        ],
        floats(2, 4, 7, 8),
        floats(4, 2, 3, 3),
    ),
    "pooling": (
        lambda x: [
            *(F.max_pool2d(x, 3, 2, 1, ceil_mode=True), F.max_pool2d(x, 2, 1, 0, 2, return_indices=True)),
            *(F.avg_pool2d(x, 3, 2, 1, True, False), F.avg_pool3d(x, 2, padding=1), F.max_pool3d(x, 2)),
            *(F.adaptive_avg_pool2d(x, (3, 5)), F.adaptive_avg_pool3d(x, 3), F.max_pool1d(x[0], 2)),
            *(F.adaptive_max_pool2d(x, (3, 5), True), F.adaptive_max_pool3d(x, 2)),
        ],
        floats(2, 4, 7, 8),
    ),
    "resampling": (
        lambda x, grid: [
            *(F.interpolate(x, scale_factor=s, mode=m) for m in ("nearest", "bilinear") for s in (2, 0.75)),
            *(F.interpolate(x, (9, 5), mode=m, align_corners=True) for m in ("bilinear", "bicubic")),
            *(F.interpolate(x, (9, 5), mode="nearest-exact"), F.interpolate(x, (3, 5), mode="bicubic", antialias=True)),
            F.grid_sample(x, grid, padding_mode="reflection", align_corners=False),
        ],
        floats(2, 3, 7, 8),
        floats(2, 4, 5, 2),
    ),
    "backward ops": (
        lambda x, w, g: [
            aten.convolution_backward(g, x, w, [4], [2, 2], [1, 1], [1, 1], False, [0, 0], 2, [True] * 3),
            aten.convolution_backward(x, g, w, [4], [2, 2], [1, 1], [1, 1], True, [0, 1], 2, [True] * 3),
            aten.avg_pool2d_backward(g, x, [3, 3], [2, 2], [1, 1], False, False, None),
            aten._adaptive_avg_pool2d_backward(g, x),
            aten.max_pool2d_with_indices_backward(g, x, 3, 2, 1, 1, False, F.max_pool2d(x, 3, 2, 1, 1, False, True)[1]),
            aten.embedding_dense_backward(x, x.argmax(-1), 8, 1, False),
        ],
        *(floats(2, 4, 7, 8), floats(4, 2, 3, 3), floats(2, 4, 4, 4)),
    ),
    "control flow": (lambda x: [torch.cond(y.sum() > 0, torch.sin, torch.exp, (y,)) for y in (x, -x)], floats(3, 4)),
}


@pytest.mark.parametrize("case", CASES)
def test_a_family_matches_eager_mode(monkeypatch, case):
    graphs = record_graphs(monkeypatch, interpreted=True)
    function, *makers = CASES[case]
    arguments = [make() for make in makers]
    assert_same(strictly(function)(*arguments), function(*arguments))
    assert len(graphs) == 1


@pytest.mark.parametrize("case", ["views", "creation", "scatters", "products"])
def test_a_family_with_symbolic_sizes(monkeypatch, case):
    graphs = record_graphs(monkeypatch, interpreted=True)
    function, *makers = CASES[case]
    arguments = [make() for make in makers]
    assert_same(strictly(function, dynamic=True)(*arguments), function(*arguments))
    assert not graphs[0].inputs[0].type.is_static


@pytest.mark.parametrize(("norm_first", "activation"), [(False, "relu"), (True, "gelu")])
def test_the_fused_encoder_layer(monkeypatch, norm_first, activation):
    record_graphs(monkeypatch, interpreted=True)
    layer = torch.nn.TransformerEncoderLayer(8, 2, 12, 0, activation, batch_first=True, norm_first=norm_first).eval()
    for parameter in layer.parameters():
        parameter.normal_(0, 0.5)

    def f(x, later, padding):
        return layer(x), layer(x, later), layer(x, None, padding), layer(x, later, padding)

    arguments = torch.randn(2, 5, 8), torch.ones(5, 5).triu(1).bool(), torch.arange(5) > torch.tensor([[4], [2]])
    assert_same(strictly(f)(*arguments), f(*arguments))


def test_complex_tensors():
    def f(signal, weights, turns):
        spectrum = torch.fft.rfft2(signal, norm="ortho")[:, :3] * weights.conj() * (2 - 1j)
        pairs = torch.view_as_complex(signal.reshape(2, 6, 4, 2)) * torch.polar(torch.ones_like(turns), turns)
        return torch.fft.irfft2(spectrum, s=(6, 8)), torch.view_as_real(pairs), spectrum @ weights.mH, spectrum.angle()

    arguments = torch.randn(2, 6, 8), torch.randn(3, 5, dtype=torch.complex64).conj(), torch.randn(6, 4)
    assert_same(strictly(f)(*arguments), f(*arguments))


def test_every_core_op_has_a_translation():
    names = (name[6:].partition(".") for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::"))
    ops = (getattr(getattr(aten, name), overload or "default") for name, _, overload in names)
    lacking = {
        op.name()[6:]
        for op in ops
        if torch.Tag.core in op.tags and not (translator_of(op) or op in decomposition_table or op._can_decompose())
    }
    gives_a_number = {"_local_scalar_dense", "sym_storage_offset"}
    assert lacking - gives_a_number == {"resize_"}  # it arrives as `resize`
