"""The TensorFlow importer."""

from ge.frontends.tensorflow.importer import Importer
from ge.support.imports import import_all

__all__ = ["Importer"]

import_all("ge.frontends.tensorflow.ops")
