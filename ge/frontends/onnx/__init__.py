"""The ONNX importer."""

from ge.frontends.onnx.importer import Importer
from ge.support.imports import import_all

__all__ = ["Importer"]

import_all("ge.frontends.onnx.ops", "ge.frontends.onnx.nn", "ge.frontends.onnx.ml")
