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


def checked_number(x):
    count = x[0].item()
    torch._check(count >= 2)
    torch._check(count % 2 == 0)
    return x * count


def checked_equal(x):
    count = x[0].item()
    torch._check(count == 4)
    return x + count


def checked_size(x):
    places = x.nonzero()
    torch._check(places.shape[0] > 1)
    return places


def checked_tensor(x):
    torch._assert_async(x.sum() > 3, "the sum is {too} small")
    return x + 1


def constrained(x):
    torch.sym_constrain_range(x[1].item(), min=1, max=5)
    return x + 1


@pytest.mark.parametrize(
    ("function", "bad"),
    [
        *((checked_number, [0, 2]), (checked_number, [3, 2]), (checked_equal, [5, 2]), (checked_size, [4, 0])),
        *((checked_tensor, [1, 1]), (constrained, [4, 6]), (lambda x: 8 // x, [4, 0])),
    ],
)
def test_a_saved_program_keeps_its_assertions(tmp_path, function, bad):
    good = torch.tensor([4, 2])
    program = export(Function(function), (good,))
    ge.compile(program).save(tmp_path / "net.om")
    model = ge.load(tmp_path / "net.om")
    assert_same(run(model, good), function(good))
    with pytest.raises(RuntimeError):
        program.module()(torch.tensor(bad))
    with pytest.raises(ge.GEError, match=r"assertion failed|\{too\} small|at most 5|divisor|needs \?0 == 2"):
        run(model, torch.tensor(bad))


@pytest.mark.parametrize("strict", [False, True])
def test_what_export_assumed_of_sizes_is_checked(tmp_path, strict):
    class Net(nn.Module):
        def forward(self, parts, *rest, y):
            x = parts["x"]
            return x + 1 if x.shape[0] % 3 == 0 and x.shape[0] != 2 * rest[0].shape[0] and y.shape[0] % 2 else -x

    def arguments(*sizes):
        x, first, y = map(torch.ones, sizes)
        return ({"x": x}, first), {"y": y}

    shapes = torch.export.ShapesCollection()
    args, kwargs = arguments(6, 4, 5)
    for x in (args[0]["x"], args[1], kwargs["y"]):
        shapes[x] = {0: Dim.AUTO}
    program = export(Net(), args, kwargs, dynamic_shapes=shapes, strict=strict)
    torch.export.save(program, tmp_path / "net.pt2")
    for model in map(ge.compile, (program, torch.export.load(tmp_path / "net.pt2"))):
        assert_same(run(model, *map(torch.ones, (9, 4, 7))), torch.full([9], 2.0))
        for sizes in [(7, 4, 5), (12, 6, 5), (6, 4, 8)]:
            with pytest.raises(ge.GEError, match="exported for inputs with"):
                run(model, *map(torch.ones, sizes))


def test_the_range_of_an_integer_input():
    class Net(nn.Module):
        def forward(self, x, count):
            torch._check(count <= 9)
            return x * count

    model = ge.compile(export(Net(), (torch.ones(2), 5), dynamic_shapes=[None, Dim.DYNAMIC]))
    assert run(model, torch.ones(2), torch.tensor(9))[0].tolist() == [9, 9]
    with pytest.raises(ge.GEError, match="at most 9"):
        run(model, torch.ones(2), torch.tensor(10))


def test_a_program_that_cannot_run_in_eager_mode_is_refused():
    program = export(Function(lambda x: x.masked_fill(x > 0, -1e9)), (torch.ones(3).half(),))
    with pytest.raises(ge.GEError, match=r"masked_fill.*without overflow"):
        ge.compile(program)


def test_eager_modes_layouts_and_positions():
    def f(x):
        resized = nn.functional.interpolate(x, scale_factor=(1.2, 1.5), mode="bilinear")
        loss = nn.functional.multilabel_margin_loss(x[0, 0, 0], torch.tensor([1, -1, 2, 0]))
        return x.roll(1, 0).as_strided((6,), (1,)), resized, nn.functional.one_hot(x.long(), 72), loss

    x = torch.arange(72.0).reshape(2, 3, 3, 4).contiguous(memory_format=torch.channels_last)
    assert_same(run(ge.compile(export(Function(f), (x,))), x), f(x))
