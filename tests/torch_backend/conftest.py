import importlib.util

import pytest

from tests.frontends.layering import numpy_layer_serves_only_users  # noqa: F401

if importlib.util.find_spec("torch") is None:  # `make test` does not install it
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture(autouse=True)
def fresh_inference():
    import torch

    torch.manual_seed(0)
    torch._dynamo.reset()
    with torch.no_grad():
        yield
