"""Run the functions of models.py through torch.compile, so that the passes that are installed or listed work on them.

usage: python examples/passes/torch_forward.py
"""

import torch


def add_zero(x: torch.Tensor) -> torch.Tensor:
    return torch.relu(x + 0)


def matmul_add(a: torch.Tensor, b: torch.Tensor, c: torch.Tensor) -> torch.Tensor:
    return a @ b + c


if __name__ == "__main__":
    a, b, c = torch.randn(2, 3), torch.randn(3, 4), torch.randn(2, 4)
    torch.testing.assert_close(torch.compile(add_zero, backend="ge")(a), add_zero(a))
    torch.testing.assert_close(torch.compile(matmul_add, backend="ge")(a, b, c), matmul_add(a, b, c))
    print("Both match PyTorch")
