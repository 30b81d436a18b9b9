"""Every operator, defined once; the tensor handle that they are written with; the NumPy interpreter."""

from ge.support.imports import import_all

import_all("ge.ops.arrays", "ge.ops.flow", "ge.ops.algebra", "ge.ops.nn", "ge.ops.library", "ge.ops.transforms")
