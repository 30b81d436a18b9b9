"""The translators of ONNX's general ops. Those of network layers are in `nn`."""
