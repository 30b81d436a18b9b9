"""The modules from which programs import ONNX Runtime's classes, where they do not take them from its top."""
