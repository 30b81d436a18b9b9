"""Small models in ONNX's text form, and their comparison with ONNX Runtime."""

import numpy as np
import onnx

import ge
from ge.frontends import choice
from ge.options import Options


def parse(text, opset=18, domains=""):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}{domains}]>\n{text}')


def import_model(source):
    return choice.ONNX.open(source, Options()).graph()


def floats(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def expected(model, inputs):
    import onnxruntime  # here, so that `parse` works where it is not installed

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return session.run(None, {spec.name: np.asarray(x) for spec, x in zip(session.get_inputs(), inputs, strict=True)})


def check(model, *calls, **options):
    """Compile `model` once, and compare each call with ONNX Runtime's."""
    compiled = ge.compile(model, **options)
    for inputs in calls:
        for actual, wanted in zip(compiled.run(inputs), expected(model, inputs), strict=True):
            np.testing.assert_allclose(actual, wanted, rtol=1e-5, atol=1e-6, strict=True)
    return compiled


def op_types(compiled):
    return {node.type for node in compiled.graph.walk()}


def is_one_compilation(compiled):
    return type(compiled) is ge.Model and not compiled.variants
