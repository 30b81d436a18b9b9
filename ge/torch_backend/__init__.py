"""`torch.compile(model, backend="ge")`. PyTorch finds `backend` by its entry point."""

from ge.support.imports import require

require("torch", extra="torch")

from ge.torch_backend.capture import backend  # noqa: E402

__all__ = ["backend"]
