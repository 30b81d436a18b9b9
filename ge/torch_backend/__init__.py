"""`torch.compile(model, backend="ge")`. PyTorch finds `backend` by its entry point."""

from ge.support.imports import require

require("torch", extra="torch")

from ge.torch_backend.capture import backend

__all__ = ["backend"]
