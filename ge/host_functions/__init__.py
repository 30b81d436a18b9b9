"""The NumPy side of host tasks. It lies below the ops, so that a stored model can run without importing those."""

from ge.support.imports import import_all

import_all(__name__)
