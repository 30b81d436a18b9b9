"""The ONNX importer. Each module named below registers the translators of one family of ops."""

from ge.frontends.onnx import arithmetic

__all__ = ["arithmetic"]
