"""Differential fuzzing: `python -m tests.fuzz --help`."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before ONNX Runtime is imported
