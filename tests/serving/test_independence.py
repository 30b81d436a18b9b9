"""The proof that rows are independent: it must never be wrong, and must succeed for ordinary models."""

import random
import re

import numpy as np
import onnx.parser
import pytest
from onnx.numpy_helper import from_array

import ge
from ge.es_api import GraphBuilder
from ge.es_api import es_all as es
from ge.frontends.choice import open_model
from ge.serving.independence import dependence

W = np.random.default_rng(0).integers(-2, 3, (24, 24))
NAMES = {"np": np, "es": es, "ge": ge, "W": W}
SHAPE = (4, 6)  # of a row


def objection(graph):
    firsts = [value.type.shape[0] for value in graph.inputs]
    return dependence(graph, firsts[0], firsts)


def traced(function, batch, dtype=np.int64):
    with GraphBuilder() as builder:
        return builder.build({"y": function(builder.create_input(name="x", dtype=dtype, shape=[batch, *SHAPE]))})


def rows_of(x):
    return np.arange(len(x)) if isinstance(x, np.ndarray) else es.Range(0, x.shape[0], 1).astype(np.int64)


def filled(x, value):
    return np.full_like(x, value)


def function_of(text):
    return eval(f"lambda x: {text}", NAMES | {"rows_of": rows_of, "filled": filled})


def agrees_with_rows_alone(function, batch, seed):
    """By NumPy. With a fixed size, a row is alone among copies of itself."""
    size = 6 if isinstance(batch, str) else batch  # as long as another axis, so that more programs are valid
    x = np.random.default_rng(seed).integers(-5, 6, (size, *SHAPE))
    together = function(x)
    copies = 1 if isinstance(batch, str) else batch
    return all(np.array_equal(function(x[[row] * copies])[0], together[row]) for row in range(size))


INDEPENDENT = [
    "x @ W[:6, :5] + 1",
    "W[:4, :4] @ x",
    "x @ x.transpose(0, 2, 1)",
    "(x.reshape(-1, 2, 6) @ W[:6, :6]).reshape(-1, 24)",
    "x.reshape(-1, 6).cumsum(1).reshape(-1, 4, 6)",
    "x.transpose(1, 0, 2).reshape(-1, 6).sum(1).reshape(4, -1).T",
    "np.sort(x.transpose(2, 0, 1), 0).transpose(1, 0, 2)",
    "np.concatenate([x, -x]).max(1)[x.shape[0] :]",
    "np.repeat(x, 3, 0).reshape(-1, 72)",
    "x[rows_of(x), x[:, 0].argmax(1) % 4]",
    "x.reshape(-1)[rows_of(x) * 24 + 5]",
    "np.take_along_axis(x, x % 6, 2)",
    "es.GatherV2(W, x % 24, 0)",
    "es.ScatterElements(filled(x, 1), x % 6, x, axis=2, reduction='add')",
    "np.pad(x, [(0, 0), (1, 2), (0, 1)])[:, ::-1] * x.shape[1]",
    "filled(x, 3)",
    "ge.scan(lambda h, row: (h @ W[:6, :6] + row, h), filled(x[:, 0], 0), x.transpose(1, 0, 2))[1].transpose(1, 0, 2)",
    "ge.while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, s[1] + s[1][:, ::-1]), (0, x))[1]",
]


@pytest.mark.parametrize("batch", ["batch", 4])
@pytest.mark.parametrize("text", INDEPENDENT)
def test_independent_rows(text, batch):
    assert agrees_with_rows_alone(function_of(text), batch, 0)
    assert objection(traced(function_of(text), batch)) is None


@pytest.mark.parametrize("batch", ["batch", 4])
@pytest.mark.parametrize(
    "text",
    [
        "x - x.max()",
        "x + x.sum(0)",
        "x - x[:1]",
        "x + x[x > 0].sum()",
        "x[::-1]",
        "np.roll(x, 1, 0)",
        "x.cumsum(0)",
        "np.sort(x, 0)",
        "x + rows_of(x)[:, None, None]",
        "x.transpose(1, 0, 2).reshape(-1, 4, 6)",
        "(x[:, 0] @ x[:, 0].T) @ x[:, 1]",
        "x[x[:, 0, 0] % x.shape[0]]",
        "x.reshape(-1)[(rows_of(x) * 24 + x[:, 0, 0] * 7) % x.size]",
        "np.concatenate([x, -x]).reshape(-1, 48)",
        "es.ScatterElements(x, filled(x, 0), x, axis=0)",
        "ge.cond(x.sum() > 0, lambda y: y, lambda y: -y, x)",
        "ge.scan(lambda total, row: (total + row, total), np.zeros((4, 6), int), x)[1]",
        "ge.while_loop(lambda y: y[:, 0, 0].max() < 50, lambda y: y + 1, x)",
        # The rows meet only in the third turn.
        "ge.while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, s[2], s[3], s[3][::-1]), (0, x, x, x))[1]",
    ],
)
def test_dependent_rows(text, batch):
    assert not all(agrees_with_rows_alone(function_of(text), batch, seed) for seed in range(3))
    assert objection(traced(function_of(text), batch)).cause.startswith("node ")


@pytest.mark.parametrize(
    ("text", "cause", "is_seen"),
    [
        ("x - x.max(0)", r"node ReduceMax_0 works across the rows", True),
        ("x * x.shape[0]", "uses the batch size", True),
        ("x + es.RandomUniform(x.shape)", "node RandomUniform_0 draws random numbers", False),
        ("ge.cond(x.max() > 9, lambda y: y, lambda y: -y, x)", "chooses its branch for the whole batch", False),
    ],
)
def test_the_reason(text, cause, is_seen):
    found = objection(traced(function_of(text), "batch", np.float32))
    assert re.search(cause, found.cause) and found.is_seen == is_seen


@pytest.mark.parametrize("batch", ["batch", 4])
@pytest.mark.parametrize(
    ("condition", "is_of_each_row"),
    [
        ("x > 0", True),
        ("np.all(x > 0)", True),
        ("~np.any(x < 0)", True),
        ("(x.max() < 9) & (x.min() >= 0)", True),
        ("np.any(x > 0)", False),  # another request's row would let a wrong one pass
        ("x.max() > 0", False),
        ("~(x.max() > 9)", False),  # and here its NaN would
        ("x.sum() > 0", False),
    ],
)
def test_assertions(condition, is_of_each_row, batch):
    guarded = "es.If(np.all({}), [], then_branch=lambda: True, else_branch=lambda: es.Assert(False))"  # TensorFlow's
    for assertion in "es.Assert({})", guarded:
        graph = traced(function_of(f"({assertion.format(condition)}, x + 1)[1]"), batch, np.float32)
        assert (objection(graph) is None) == is_of_each_row


_STEPS = [
    *["{x} + {y}", "np.maximum({x}, {y})", "np.where({x} > 0, {y}, 2)", "{x} * 2 - 1"] * 2,
    *["np.swapaxes({x}, {axis}, {other})", "np.moveaxis({x}, {axis}, 0)", "{x}[:, None]"] * 2,
    *["{x}.reshape(-1, {size})", "{x}.reshape({size}, -1)", "{x}.reshape(-1, {size}, 2)", "{x}.reshape(-1)"],
    *["{x}.reshape(2, -1, {size})", "{x}.reshape(x.shape[0], -1)", "{x}.reshape(-1, x.shape[0], {size})"],
    *["{x}.sum({axis})", "{x}.max({axis}, keepdims=True)", "{x}.argmax({axis})", "{x}.cumsum({axis})"],
    *["np.sort({x}, {axis})", "np.flip({x}, {axis})", "np.roll({x}, 1, {axis})", "np.repeat({x}, 2, {axis})"],
    *["np.concatenate([{x}, {y}], {axis})", "np.stack([{x}, {y}], {axis})", "np.tile({x}, (2, 1))"],
    *["{x}[::2]", "{x}[1::2]", "{x}[:, 1:]", "{x}[..., 0]", "{x}[0]", "{x}[: x.shape[0]]", "{x}[x.shape[0] :]"],
    *["{x} @ W[:{size}, :3]", "W[:3, :{size}] @ {x}", "{x} @ np.swapaxes({y}, -1, -2)", "{x} + W[0, :{size}]"],
    *[
        "np.take_along_axis({x}, {y} % {x}.shape[{axis}], {axis})",
        "{x}[rows_of(x)]",
        "{x}[rows_of(x) * {size}]",
        "{x}[:, rows_of(x)]",
    ],
    *[
        "es.ScatterElements({x}, {y} % {x}.shape[{axis}], {y}, axis={axis}, reduction='add')",
        "es.GatherV2(W[0], {x} % 24, 0)",
    ],
    *["filled({x}, 1)", "{x} + rows_of({x})", "{x} * {x}.shape[{axis}]", "np.pad({x}, [(0, 0), (1, 0)])"],
    "ge.scan(lambda c, row: (c + row, c), filled({x}[0], 0), {x})[1]",
    "ge.while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, s[2], s[1].cumsum({axis})), (0, {x}, {y}))[1]",
]
_ENDINGS = ["{x}.reshape(x.shape[0], -1)", "np.moveaxis({x}, {axis}, 0)", "{x}.reshape(-1, x.shape[0]).T"]


def random_program(seed, batch):
    """Text whose result has a row for each of x's. A step that NumPy refuses for some batch size is dropped."""
    draw, steps = random.Random(seed), ["(v0 := x)"]
    inputs = [
        np.random.default_rng(0).integers(-5, 6, (size, *SHAPE))
        for size in ([1, 6] if isinstance(batch, str) else [batch])
    ]

    def add(templates):
        names = [f"v{k}" for k in range(len(steps))]
        axis, other, size = draw.randrange(-2, 3), draw.randrange(-2, 2), draw.choice([2, 3, 4, 6, 12])
        step = draw.choice(templates).format(x=names[-1], y=draw.choice(names[-3:]), axis=axis, other=other, size=size)
        text = f"[{', '.join([*steps, step])}][-1]"
        try:
            results = [function_of(text)(x) for x in inputs]
        except (ValueError, IndexError, TypeError, ge.GEError):
            return None
        has_rows = all(y.shape[:1] == x.shape[:1] for x, y in zip(inputs, results, strict=True))
        if all(y.ndim and y.size for y in results) and (templates is _STEPS or has_rows):
            steps.append(f"(v{len(steps)} := {step})")
            return text

    for _ in range(draw.randint(2, 9)):
        add(_STEPS)
    return next(filter(None, (add(_ENDINGS) for _ in range(8))), None)


def verdicts(seeds, batch):
    """For each random program: its text, whether it is proved, and whether NumPy finds its rows independent."""
    for seed in seeds:
        if text := random_program(seed, batch):
            try:
                graph = traced(function := function_of(text), batch)
            except ge.GEError:  # a symbolic size cannot be used everywhere
                continue
            yield text, objection(graph) is None, all(agrees_with_rows_alone(function, batch, k) for k in range(2))


@pytest.mark.parametrize("batch", ["batch", 2, 4])
def test_random_programs(batch):
    results = list(verdicts(range(250), batch))
    assert not [text for text, is_proved, agrees in results if is_proved and not agrees]
    assert sum(is_proved for _, is_proved, _ in results) > 30 and sum(not agrees for *_, agrees in results) > 30


def imported(source, **options):
    return open_model(source, options, "a test")[0].graph()


@pytest.mark.parametrize("options", [{}, {"input_shape": "x:4,3,9,9"}])
def test_a_convolutional_and_recurrent_network(options):
    proto = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 18]>
        g (float[batch, 3, h, w] x) => (float[batch, 10] y) {
            c = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(x, filter)
            n = InstanceNormalization(c, scale, scale)
            m = MaxPool<kernel_shape = [2, 2]>(n)
            r = Reshape(m, shape)
            t = Transpose<perm = [2, 0, 1]>(r)
            all, last = LSTM<hidden_size = 5, direction = "bidirectional">(t, w, u)
            b = Transpose<perm = [1, 0, 2]>(last)
            f = Flatten(b)
            y = Softmax(f) }""")
    shapes = {"filter": (8, 3, 3, 3), "scale": (8,), "w": (2, 20, 8), "u": (2, 20, 5)}
    proto.graph.initializer.extend(from_array(np.ones(shape, np.float32), name) for name, shape in shapes.items())
    proto.graph.initializer.append(from_array(np.array([0, 8, -1]), "shape"))
    assert objection(imported(proto, **options)) is None


@pytest.mark.models
def test_minilm():
    from huggingface_hub import hf_hub_download

    plain, quantised = (hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/model{s}.onnx") for s in ("", "_quantized"))
    assert objection(imported(plain)) is None
    assert "QuantizeLinear" in objection(imported(quantised)).cause  # its scales span the batch
