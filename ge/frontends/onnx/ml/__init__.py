"""The translators of the domain ai.onnx.ml: classical models and their preprocessing."""
