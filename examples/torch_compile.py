"""Compile a PyTorch model with ge, change one of its weights, and save it as an `.om` file.

usage: python examples/torch_compile.py [OUTPUT.om]      (after pip install ".[torch]")
"""

import sys

import torch
from torch import nn

import ge


def main(path: str = "net.om") -> None:
    features = nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    net, images = nn.Sequential(*features, nn.Linear(16, 10)).eval(), torch.randn(4, 3, 32, 32)

    compiled = torch.compile(net, backend="ge")
    with torch.no_grad():
        print(f"difference from eager mode: {(compiled(images) - net(images)).abs().max():.0e}")
        net[0].weight.mul_(2)
        print(f"after changing a weight:    {(compiled(images) - net(images)).abs().max():.0e}")

        program = torch.export.export(net, (images,), dynamic_shapes=[{0: torch.export.Dim("batch")}])
        ge.compile(program).save(path)
        (scores,) = ge.load(path).run([images[:3].numpy()])  # this needs no PyTorch
        print(f"from the .om file:          {abs(scores - net(images[:3]).numpy()).max():.0e}")


if __name__ == "__main__":
    main(*sys.argv[1:2])
