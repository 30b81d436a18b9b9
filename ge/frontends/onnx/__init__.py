"""The ONNX importer. Each module named below registers the translators of one family of ops."""

from ge.frontends.onnx import arithmetic, control, creation, indexing, nn, reductions, sequences, shapes
from ge.frontends.onnx.importer import Importer, import_model

__all__ = [
    "Importer",
    "arithmetic",
    "control",
    "creation",
    "import_model",
    "indexing",
    "nn",
    "reductions",
    "sequences",
    "shapes",
]
