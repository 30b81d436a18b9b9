"""The PyTorch importer. Each module named below registers the translators of one family of ATen ops."""

# ruff: noqa: F401
from ge.frontends.torch.exported import Importer
from ge.frontends.torch.ops import (
    arithmetic,
    control,
    creation,
    images,
    indexing,
    layers,
    losses,
    normalization,
    reductions,
    resampling,
    shapes,
)

__all__ = ["Importer"]
