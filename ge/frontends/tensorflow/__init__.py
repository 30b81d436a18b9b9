"""The TensorFlow importer. Each module named below registers the translators of one family of ops."""

from ge.frontends.tensorflow import arithmetic, arrays, assertions, control, indexing, lists, nn, quantization, resizing
from ge.frontends.tensorflow.importer import Importer

__all__ = [
    "Importer",
    "arithmetic",
    "arrays",
    "assertions",
    "control",
    "indexing",
    "lists",
    "nn",
    "quantization",
    "resizing",
]
