"""The TensorFlow importer. Each module named below registers the translators of one family of ops."""

# ruff: noqa: F401
from ge.frontends.tensorflow import assertions
from ge.frontends.tensorflow.importer import Importer
from ge.frontends.tensorflow.ops import arithmetic, arrays, control, indexing, lists, nn, quantization, resizing

__all__ = ["Importer"]
