"""`jit`, pytrees, NumPy dispatch and control flow."""

import ge.trace.numpy  # it teaches traced values NumPy's functions
import ge.trace.transforms.models  # noqa: F401  (it lets traced functions run models)
