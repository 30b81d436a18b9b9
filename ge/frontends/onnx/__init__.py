"""The ONNX importer. Each module named below registers the translators of one family of ops."""

# ruff: noqa: F401
from ge.frontends.onnx import nn
from ge.frontends.onnx.importer import Importer, import_model
from ge.frontends.onnx.ops import arithmetic, control, creation, indexing, reductions, sequences, shapes

__all__ = ["Importer", "import_model"]
