"""Forward and backward graphs, against eager mode's losses, gradients and buffers."""

import copy
import warnings

import pytest
import torch
import transformers
from torch import nn

from tests.torch_backend.harness import assert_same, record_graphs, strictly

pytestmark = pytest.mark.models


@pytest.fixture(autouse=True)
def with_gradients():
    with torch.enable_grad():
        yield


def check(net, loss, batches, tolerance=1e-4, **settings):
    """The gradients of all `batches` accumulate."""
    ours, results = copy.deepcopy(net), []
    for model, run in ((net, net), (ours, strictly(ours, **settings))):
        torch.manual_seed(0)
        losses = [loss(run, batch) for batch in batches]
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "ge leaves")
            for value in losses:
                value.backward()
        results.append([losses, [x.grad for x in model.parameters()], list(model.buffers())])
    assert_same(*reversed(results), tolerance)


def squares(run, x):
    return run(x).float().square().mean()


def test_dropout_and_dynamic_shapes(monkeypatch):
    graphs = record_graphs(monkeypatch)
    net = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Dropout(0.3), nn.LayerNorm(16), nn.Linear(16, 3))
    check(net, squares, [torch.randn(n, 8) for n in (5, 7, 9)], dynamic=True)
    assert len(graphs) <= 3


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_convolutions_and_batch_statistics(layout):
    net = nn.Sequential(
        *(nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(3, 2, 1), nn.Dropout(0.2)),
        *(
            nn.Conv2d(8, 8, 3, padding=2, dilation=2, groups=4),
            nn.ConvTranspose2d(8, 4, 3, 2),
            nn.Upsample(scale_factor=2),
        ),
        nn.AdaptiveAvgPool2d(1),
    )
    check(net.double(), squares, [torch.randn(4, 3, 15, 16).double().to(memory_format=layout) for _ in range(2)], 1e-9)


def test_autocast():
    def loss(run, x):
        with torch.autocast("cpu", torch.bfloat16):
            return squares(run, x)

    check(nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 3)), loss, [torch.randn(6, 8)], 2e-2)


def test_a_language_model():
    config = transformers.GPT2Config(n_layer=2, n_embd=32, n_head=2, vocab_size=99, n_positions=16, use_cache=False)
    net = transformers.GPT2LMHeadModel(config)
    net.loss_type = "ForCausalLM"
    check(net, lambda run, x: run(x, labels=x).loss, [torch.randint(99, (3, 16))])


def test_an_optimiser_updates_the_weights_across_a_graph_break():
    class Net(nn.Linear):
        def forward(self, x):
            h = super().forward(x)
            torch._dynamo.graph_break()
            return h.tanh().sum()

    ours, x = Net(4, 4), torch.randn(2, 4)
    theirs = copy.deepcopy(ours)
    for net in (torch.compile(ours, backend="ge"), theirs):
        optimiser = torch.optim.SGD(net.parameters(), 0.1)
        for _ in range(3):
            optimiser.zero_grad()
            net(x).backward()
            optimiser.step()
    assert_same(list(ours.parameters()), list(theirs.parameters()))


class Attending(nn.Module):
    def __init__(self, key_heads, **settings):
        super().__init__()
        self.mix, self.heads, self.settings = nn.Linear(8, 8 * (4 + 2 * key_heads)), [4, key_heads, key_heads], settings

    def forward(self, x):
        q, k, v = self.mix(x).unflatten(-1, (-1, 8)).transpose(1, 2).split(self.heads, 1)
        return nn.functional.scaled_dot_product_attention(q, k, v, **self.settings).transpose(1, 2).flatten(2)


@pytest.mark.parametrize(
    ("key_heads", "settings"),
    [
        (4, {"is_causal": True}),
        (2, {"enable_gqa": True, "scale": 0.7}),
        (4, {"attn_mask": torch.arange(300) < torch.arange(300)[:, None]}),
    ],
)
def test_attention_saves_no_matrix_of_weights(key_heads, settings):
    saved = []
    check(net := Attending(key_heads, **settings), squares, [x := torch.randn(2, 300, 8)])
    with torch.autograd.graph.saved_tensors_hooks(lambda y: saved.append(y.numel()) or y, lambda y: y):
        strictly(net)(x)
    assert max(saved) <= 300 * 300


def test_wide_convolutions_and_images_of_changing_size():
    layers = (nn.Conv2d(32, 48, 3, padding=1), nn.BatchNorm2d(48), nn.Tanh(), nn.MaxPool2d(2), nn.Conv2d(48, 32, 3))
    check(nn.Sequential(*layers), squares, [torch.randn(4, 32, size, 30) for size in (33, 21, 24)])


@pytest.mark.parametrize(
    ("rank", "layer"),
    [
        (1, nn.Upsample(scale_factor=1.7, mode="linear")),
        (1, nn.ReplicationPad1d((3, -1))),
        (2, nn.Upsample(scale_factor=1.6)),
        (2, nn.Upsample(scale_factor=(1.1, 1.4), mode="bilinear")),
        (2, nn.Upsample((5, 16), mode="nearest-exact")),
        (2, nn.Upsample(scale_factor=2, mode="bilinear", align_corners=True)),
        (2, nn.Upsample(scale_factor=(0.6, 1.3), mode="bicubic")),
        (2, nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False)),
        (2, nn.AdaptiveMaxPool2d((3, 5))),
        (3, nn.Upsample(scale_factor=1.5, mode="trilinear")),
        (3, nn.AvgPool3d(2, divisor_override=3)),
        (3, nn.MaxPool3d(3, 2, 1)),
    ],
    ids=str,
)
def test_resampling_layers(rank, layer):
    net = nn.Sequential(getattr(nn, f"Conv{rank}d")(2, 3, 1), layer).double()
    check(net, lambda run, x: run(x).sin().sum(), [torch.randn(2, 2, *(7, 8, 6)[:rank]).double()], 1e-9)
