"""One ONNX op, as a model and as ONNX Runtime computes it."""

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper


def one_node(op_type, inputs, attrs, count=1, opset=23, constants=(), symbolic=(), domain=""):
    """The model and its feeds. An input may be None. `symbolic` lists the axes of the first that have no fixed size."""
    names = ["" if x is None else f"x{k}" for k, x in enumerate(inputs)]
    feeds = {name: np.asarray(x) for name, x in zip(names, inputs, strict=True) if name}
    stored = [numpy_helper.from_array(feeds.pop(f"x{k}"), f"x{k}") for k in constants]
    declared = [
        helper.make_tensor_value_info(
            name,
            helper.np_dtype_to_tensor_dtype(x.dtype),
            [f"n{axis}" if name == "x0" and axis in symbolic else size for axis, size in enumerate(x.shape)],
        )
        for name, x in feeds.items()
    ]
    outputs = [f"y{k}" for k in range(count)]
    node = helper.make_node(op_type, names, outputs, domain=domain, **attrs)
    graph = helper.make_graph([node], "op", declared, list(map(helper.make_empty_tensor_value_info, outputs)), stored)
    imports = [helper.make_opsetid("", opset), *([helper.make_opsetid(domain, 1)] if domain else [])]
    return helper.make_model(graph, opset_imports=imports, ir_version=11), feeds


def run_model(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"]).run(None, feeds)


def onnx_results(op_type, inputs, attrs, count=1, opset=23):
    return run_model(*one_node(op_type, inputs, attrs, count, opset))
