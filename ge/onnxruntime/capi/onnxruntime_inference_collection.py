"""Where ONNX Runtime has its session and its values."""

# ruff: noqa: F401
from ge.onnxruntime.session import InferenceSession
from ge.onnxruntime.values import IOBinding, OrtValue
