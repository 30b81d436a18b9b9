"""Benchmarks of ge beside NumPy, jax.jit and ONNX Runtime. Run them with `python -m bench`."""

import os

# Each library reads its switch when it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["JAX_PLATFORMS"] = "cpu"
