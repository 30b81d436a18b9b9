"""The PyTorch importer. Each module named below registers the translators of one family of ATen ops."""

from ge.frontends.torch import (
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
from ge.frontends.torch.exported import Importer

__all__ = [
    "Importer",
    "arithmetic",
    "control",
    "creation",
    "images",
    "indexing",
    "layers",
    "losses",
    "normalization",
    "reductions",
    "resampling",
    "shapes",
]
