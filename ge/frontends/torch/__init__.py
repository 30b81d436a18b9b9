"""The PyTorch importer."""

from ge.frontends.torch.exported import Importer
from ge.support.imports import import_all

__all__ = ["Importer"]

import_all("ge.frontends.torch.ops")
