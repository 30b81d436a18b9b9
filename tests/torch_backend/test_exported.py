"""`ge.compile` of `torch.export` programs."""

import pytest
import torch
from torch import nn
from torch.export import Dim, export

import ge
from ge.frontends.torch.tensors import as_torch
from tests.torch_backend.harness import assert_same

pytestmark = pytest.mark.models


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def run(model, *inputs):
    return [as_torch(y) for y in model.run([x.numpy() for x in inputs])]


def test_a_program_with_a_dynamic_batch_is_saved_and_loaded(tmp_path):
    layers = nn.Conv2d(3, 4, 3, padding="same"), nn.BatchNorm2d(4), nn.ReLU(True), nn.Dropout(), nn.Flatten()
    net = Function(nn.Sequential(*layers, nn.Linear(64, 5))).eval()
    program = export(net, (torch.randn(2, 3, 4, 4),), dynamic_shapes=[{0: Dim("batch", max=8)}])
    ge.compile(program).save(tmp_path / "net.om")
    model = ge.load(tmp_path / "net.om")
    assert [spec.name for spec in model.inputs + model.outputs] == ["x", "output_0"]
    for x in (torch.randn(1, 3, 4, 4), torch.randn(7, 3, 4, 4)):
        assert_same(run(model, x), net(x))
    with pytest.raises(ge.GEError, match="<= 8"):
        run(model, torch.randn(9, 3, 4, 4))
    assert ge.estimate(program, input_shape={"x": [3, 3, 4, 4]})["op_counts"]["Conv2D"] == 1


def test_a_derived_size():
    net = Function(lambda x: x[1:].reshape(-1, 2).sum(1))
    model = ge.compile(export(net, (torch.randn(7),), dynamic_shapes=[{0: 2 * Dim("half") + 1}]))
    x = torch.randn(11)
    assert_same(run(model, x), net(x))
    with pytest.raises(ge.GEError):
        run(model, torch.randn(10))


def test_what_is_mutated_is_returned():
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(3))

        def forward(self, x):
            self.total += x.mul_(2)
            return self.total + 1

    model = ge.compile(export(Counter(), (torch.ones(3),)))
    assert [spec.name for spec in model.inputs + model.outputs] == ["x", "b_total", "output_0", "new_b_total", "new_x"]
    assert [y[0].item() for y in run(model, torch.ones(3), torch.full([3], 5.0))] == [8, 7, 2]


def test_control_flow_and_sizes_that_depend_on_data():
    def f(x):
        y = torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x * 3, (x,))
        (z,) = torch.while_loop(lambda z: z.abs().sum() < 50, lambda z: (z * 2,), (y,))
        return z[x > 0], torch.arange((x > 0).sum().item()) * x.min().item()

    model = ge.compile(export(Function(f), (torch.randn(5),)))
    for x in (torch.tensor([1.0, -2, 3, 4, -5]), -torch.ones(5)):
        assert_same(run(model, x), f(x))


def test_random_ops_draw_from_their_distributions():
    def f(x):
        return torch.rand(4000), torch.randn(4000), torch.randperm(50), torch.native_dropout(x, 0.25, True)[0]

    x = torch.ones(4000)
    uniform, normal, order, dropped = run(ge.compile(export(Function(f), (x,))), x)
    assert [uniform.mean(), normal.std(), dropped.mean()] == pytest.approx([0.5, 1, 1], abs=0.08)
    assert sorted(order.tolist()) == list(range(50)) != order.tolist()


def test_what_cannot_be_compiled_is_named():
    net = Function(lambda x: x.lgamma().relu().digamma())
    with pytest.raises(ge.GEError, match=r"(?s)aten\.lgamma.*aten\.digamma.*test_exported\.py.*torch\.compile"):
        ge.compile(export(net, (torch.ones(3),)))
    with pytest.raises(ge.GEError, match=r"torch\.export\.export"):
        ge.compile(net)
