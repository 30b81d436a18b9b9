"""`torch.compile(backend="ge")` against eager PyTorch."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import ge
from examples import passes
from ge.model.model import Model
from ge.torch_backend.weights import Watch
from tests.torch_backend.harness import assert_same, record_graphs, strictly

pytestmark = pytest.mark.models

PLUGINS = Path(passes.__file__).with_name("plugins")


@pytest.fixture
def graphs(monkeypatch):
    return record_graphs(monkeypatch)


@pytest.fixture
def interpreted(monkeypatch):
    return record_graphs(monkeypatch, interpreted=True)


def op_types(graph):
    return [node.type for node in graph.nodes if node.type not in ("Data", "Const")]


def test_layers_become_whole_ge_ops(interpreted):
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2))
            self.mix = nn.Sequential(nn.LayerNorm(3), nn.Linear(3, 3), nn.GELU(), nn.RMSNorm(3))

        def forward(self, x):
            h = self.mix(self.stem(x))
            h = F.scaled_dot_product_attention(h, h, h, is_causal=True) @ h
            return (h.flatten(1) @ h.flatten(1).T).softmax(-1)

    net, x = Net().eval(), torch.randn(2, 3, 8, 8)
    assert_same(strictly(net)(x), net(x))
    assert [name for name in op_types(*interpreted) if name not in ("Reshape", "Transpose")] == [
        *("Conv2D", "BNInfer", "Relu", "MaxPoolV3", "LayerNormV4", "BatchMatMulV2", "Gelu", "RmsNorm"),
        *("ScaledDotProductAttention", "BatchMatMulV2", "MatMul", "SoftmaxV2"),
    ]


def test_one_compilation_serves_every_size(graphs):
    def f(x, y, count):
        joined = torch.cat([x, y])[1:]
        return joined.reshape(-1, 2)[:count] * count / x.shape[0] ** 0.5, joined.shape[0]

    compiled = strictly(f, dynamic=True)
    for rows, more, count in [(5, 7, 3), (9, 3, 6), (12, 20, 9)]:
        arguments = torch.randn(rows, 4), torch.randn(more, 4), count
        assert_same(compiled(*arguments), f(*arguments))
    assert len(graphs) == 1


def test_python_numbers_may_change_between_calls(graphs):
    def f(x, shift, scale):
        return (x + shift) * scale

    compiled, x = strictly(f), torch.randn(4)
    for shift, scale in [(2, 0.5), (-3, 1.5), (7, -2.5), (-9, 0.1)]:
        assert_same(compiled(x, shift, scale), f(x, shift, scale))
    assert len(graphs) == 2


def test_sizes_and_numbers_that_depend_on_data():
    def f(x):
        chosen = x[x > 0]
        return chosen * 2 + x.argmax().item(), chosen.shape[0]

    compiled = strictly(f)
    for x in (torch.randn(9), -torch.ones(9), torch.ones(9)):
        assert_same(compiled(x), f(x))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_other_floats(dtype):
    net, x = nn.Sequential(nn.Linear(8, 8), nn.SiLU()).to(dtype), torch.randn(3, 8, dtype=dtype)
    assert_same(strictly(net)(x), net(x), 2 * torch.finfo(dtype).eps)


def test_autocast_and_inference_mode(interpreted):
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
        net, x = nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8)), torch.randn(2, 3, 8)
        compiled = strictly(net)
        assert_same(compiled(x), net(x), 3e-2)
        net[1].bias.add_(1)
        assert_same(compiled(x), net(x), 3e-2)


def test_tensors_cross_without_copies(monkeypatch):
    seen, run = [], Model.run

    def spy(model, inputs):
        seen.extend([*inputs, *run(model, inputs)])
        return seen[len(inputs) :]

    monkeypatch.setattr(Model, "run", spy)
    x = torch.randn(2, 3, 4, 5).bfloat16().contiguous(memory_format=torch.channels_last)
    y = strictly(torch.relu)(x)
    assert_same(y, x.relu(), check_stride=True)
    assert [array.ctypes.data for array in seen] == [x.data_ptr(), y.data_ptr()]
    assert all(array.flags.c_contiguous for array in seen)
    x.resize_(1000)


def test_strides_and_aliasing_are_those_of_eager_mode():
    def f(x, strided):
        y = x + 1
        return (
            y,
            y.T,
            y[1:, ::2],
            y[0].expand(3, -1),
            x[1],
            x.T * 2,
            y.clone(),
            x.clone(),
            x.T.contiguous(),
            strided + 1,
        )

    x, strided = torch.randn(4, 6), torch.randn(8, 8)[1::2, 2:].T
    ours, theirs = strictly(f)(x, strided), f(x, strided)
    assert_same(ours, theirs, check_stride=True)

    def sharing(tensors):
        return [[a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr() for a in tensors] for b in tensors]

    assert sharing([x, *ours]) == sharing([x, *theirs])


def test_a_channels_last_result_of_one_pixel_says_so(interpreted):
    net, x = nn.Conv2d(3, 4, 3), torch.randn(2, 3, 3, 3).contiguous(memory_format=torch.channels_last)
    assert_same(strictly(net)(x), net(x), check_stride=True)


def test_inputs_and_buffers_are_mutated(graphs):
    class Cache(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("rows", torch.zeros(4, 3))
            self.register_buffer("count", torch.tensor([0]))

        def forward(self, x):
            self.rows.index_copy_(0, self.count, x.mul_(2))
            self.count += 1
            return self.rows.sum(0)

    ours, theirs = Cache(), Cache()
    compiled = strictly(ours)
    for x in torch.randn(4, 1, 3):
        y = x.clone()
        assert_same((compiled(x), x, ours.state_dict()), (theirs(y), y, theirs.state_dict()))
    assert len(graphs) == 1
    with pytest.raises(IndexError, match="4 is out of range") as raised:
        compiled(x)
    assert isinstance(raised.value, ge.GEError)
    assert raised.value.source.file == __file__


@pytest.mark.filterwarnings("ignore:ge leaves")
def test_overlapping_inputs_see_each_others_updates(interpreted):
    def f(a, b):
        a.add_(1)
        return a.sum() + b * 2

    ours, theirs = torch.arange(8.0), torch.arange(8.0)
    assert_same((torch.compile(f, backend="ge")(ours[1:5], ours[3:]), ours), (f(theirs[1:5], theirs[3:]), theirs))


def step(net):
    net.weight.grad = torch.ones_like(net.weight)
    torch.optim.SGD(net.parameters(), lr=0.5).step()


CHANGES = {
    "in place": lambda net: net.weight[123, 45].add_(5),
    "load_state_dict": lambda net: net.load_state_dict(nn.Linear(300, 300).state_dict()),
    "optimiser": step,
    "assignment": lambda net: setattr(net, "weight", nn.Parameter(torch.randn(300, 300))),
    "new data": lambda net: setattr(net.weight, "data", torch.randn(300, 300)),
    "all through data": lambda net: net.weight.data.mul_(2),
    "a row through data": lambda net: net.weight.data[77].zero_(),
    "one element through data": lambda net: net.weight.data[137, 211].add_(50),
    "two rows exchanged through NumPy": lambda net: np.copyto(w := net.weight.detach().numpy()[5:7], w[::-1]),
    "one of a small weight through NumPy": lambda net: np.put(net.bias.detach().numpy(), 211, 9),
}


@pytest.mark.parametrize("change", CHANGES)
def test_weights_are_packed_once_and_a_change_is_seen(graphs, change):
    net, x = nn.Linear(300, 300), torch.randn(2, 300)
    compiled = strictly(net)
    before = compiled(x)
    assert_same(compiled(x), net(x))
    assert [len(graph.inputs) for graph in graphs] == [1]
    CHANGES[change](net)
    assert_same([compiled(x), compiled(x)], [net(x), net(x)])
    assert not torch.allclose(before, net(x), atol=1e-2)
    assert [len(graph.inputs) for graph in graphs] == [1, 1]


def test_an_edit_to_an_inference_tensor_is_seen():
    with torch.inference_mode():
        net, x = nn.Sequential(nn.Conv2d(32, 64, 3), nn.BatchNorm2d(64)).eval(), torch.randn(1, 32, 20, 20)
        compiled = strictly(net)
        for edited in (net[0].weight[17, 9, 1], net[1].running_mean[40]):
            compiled(x)
            edited += 5
            torch.testing.assert_close(compiled(x), net(x), atol=1e-3, rtol=0)


def test_a_weight_that_keeps_changing_is_an_input_until_it_settles(interpreted):
    net, x = nn.Linear(4, 4), torch.randn(2, 4)
    compiled = strictly(net)
    for _ in range(20):
        net.bias.add_(1)
        assert_same(compiled(x), net(x))
    assert [len(graph.inputs) for graph in interpreted] == [1, 1, 1, 2]
    for _ in range(40):
        assert_same(compiled(x), net(x))
    assert [len(graph.inputs) for graph in interpreted[4:]] == [1]


def test_modules_of_one_class_keep_their_own_weights(interpreted):
    nets, x = [nn.Sequential(nn.Linear(4, 4)) for _ in range(3)], torch.randn(2, 4)
    compiled = [strictly(net) for net in nets]
    for _ in range(3):
        assert_same([f(x) for f in compiled], [net(x) for net in nets])
    assert len(interpreted) == 3
    for _ in range(20):  # each may take the addresses of the last
        net = nn.Sequential(nn.Linear(4, 4))
        assert_same(strictly(net)(x), net(x))
        del net


def test_grad_mode_is_no_obstacle_if_nothing_needs_gradients(interpreted):
    net, x = nn.Linear(4, 4), torch.randn(2, 4)

    @torch.no_grad()
    def f(x):
        return net(x)

    with torch.enable_grad():
        assert_same(strictly(lambda x: f(x) + 1)(x), f(x) + 1)
    assert len(interpreted) == 1


def test_under_no_grad_an_input_may_have_a_history(interpreted):
    with torch.enable_grad():
        x = torch.randn(3, requires_grad=True) * 2
    assert_same(strictly(lambda x: x.float().sin())(x), x.sin())


@torch.library.custom_op("ge_tests::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return x * 2


twice.register_fake(torch.empty_like)


def test_unsupported_ops_stay_in_pytorch_and_are_named(graphs):
    def f(x):
        h = x.exp()
        return torch.lgamma(h.T).T + twice(h) + torch.special.i0(h) + h.sin()

    compiled = torch.compile(f, backend="ge", dynamic=True)
    with pytest.warns(UserWarning, match=r"aten\.lgamma.*ge_tests\.twice.*i0") as caught:
        for x in (torch.randn(3, 4), torch.randn(5, 6)):
            assert_same(compiled(x), f(x))
    assert sum("ge leaves" in str(warning.message) for warning in caught) == 1
    assert [set(op_types(graph)) - {"Transpose"} for graph in graphs] == [{"Exp", "Sin"}, {"Add"}]


def test_random_numbers_follow_the_seed(interpreted):
    def f(x):
        return F.dropout(x + torch.randn_like(x), 0.5) * torch.rand(8)

    x = torch.ones(8)
    with pytest.warns(UserWarning, match="PyTorch's generator"):
        (compiled := torch.compile(f, backend="ge"))(x)
    assert_same(*((torch.manual_seed(1), g(x))[1] for g in (compiled, f)))


@pytest.mark.parametrize(
    ("plugin", "function", "expected"),
    [("add_zero", lambda a, b, c: (a + 0).relu(), "Relu"), ("matmul_add", lambda a, b, c: a @ b + c, "GEMM")],
)
def test_user_passes_and_dumps_apply(monkeypatch, tmp_path, capsys, plugin, function, expected):
    monkeypatch.setenv("ASCEND_GE_PY_PASS_PATH", str(PLUGINS / f"{plugin}.py"))
    monkeypatch.setenv("DUMP_GE_GRAPH", "1")
    monkeypatch.setenv("DUMP_GRAPH_PATH", str(tmp_path))
    arguments = torch.randn(2, 3), torch.randn(3, 4), torch.randn(2, 4)
    assert_same(strictly(function)(*arguments), function(*arguments))
    assert "matched=" in capsys.readouterr().out
    before, after = (
        next(tmp_path.rglob(f"ge_onnx*{stage}*")).read_text() for stage in ("PreRunBegin", "BeforeInferShape")
    )
    assert '"ge:Add"' in before
    assert '"ge:Add"' not in after
    assert f'"ge:{expected}"' in after


def test_options():
    def f(x):
        return x @ x

    x = torch.randn(8, 8)
    error = (strictly(f, options={"precision_mode": "force_fp16"})(x) - f(x)).abs().max()
    assert 1e-4 < error < 3e-2
    with pytest.raises(ge.GEError, match="precision_mode"):
        strictly(f, options={"precision_mod": "force_fp16"})(x)
    with pytest.raises(ge.GEError, match="inputs or outputs"):
        strictly(f, options={"output_type": "FP16"})(x)


def test_watching_unaligned_weights_copies_none_of_them():

    weight = torch.frombuffer(bytearray(1 + (1 << 24)), dtype=torch.float32, offset=1)
    watch = Watch([weight])
    tracemalloc.start()
    changed, peak = watch.changed([weight]), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert not changed
    assert peak < weight.nbytes // 8
    weight.data[-1] = 1
    assert watch.changed([weight]) == {0}
