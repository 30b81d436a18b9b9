"""Running a case in ONNX Runtime, in ONNX's reference evaluator and in ge, and comparing the results."""

import copy
import warnings

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import ge
from ge.errors import ArgumentError, BoundsError, DivisionByZeroError, ShapeError
from ge.frontends.onnx import Importer
from ge.frontends.specializing import ValuesNeededError
from ge.graph.signature import bind_sizes
from ge.ops.core.interpreter import interpret
from ge.options import Options

_RELATIVE_ERRORS = {2: 2e-3, 4: 1e-5, 8: 5e-7}  # by item size. Attributes have only float32's digits.


class NoAnswerError(Exception):
    """An oracle has no kernel for a case, or refuses it."""


def model_of(draw, case):
    """The model and its feeds. Each input is stored or fed, and the first may have symbolic sizes."""
    names = ["" if x is None else f"x{k}" for k, x in enumerate(case.inputs)]
    feeds, stored, declared, is_symbolic = {}, [], [], draw.chance(0.3)
    for name, x in zip(names, case.inputs, strict=True):
        if x is None:
            continue
        x = np.array(x, order="C")
        if draw.chance(0.1 if name == "x0" else 0.5):
            stored.append(numpy_helper.from_array(x, name))
            continue
        shape = [f"n{k}" if is_symbolic and name == "x0" and draw.chance() else n for k, n in enumerate(x.shape)]
        declared.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), shape))
        feeds[name] = x
    while names and not names[-1]:
        names.pop()
    wanted = [True] * case.outputs if isinstance(case.outputs, int) else case.outputs
    outputs = [f"y{k}" if is_wanted else "" for k, is_wanted in enumerate(wanted)]
    node = helper.make_node(draw.op, names, outputs, domain=draw.domain)
    for name, value in case.attrs.items():
        kind = draw.schema.attributes[name].type.value if draw.schema else None
        node.attribute.append(helper.make_attribute(name, value, attr_type=kind))
    results = [helper.make_empty_tensor_value_info(name) for name in outputs if name]
    graph = helper.make_graph([node], "case", declared, results, stored)
    if case.around:
        case.around(graph)
    opsets = {"": 23} | {draw.domain: draw.opset}
    imports = [helper.make_opsetid(*item) for item in opsets.items()]
    return helper.make_model(graph, opset_imports=imports, ir_version=11), feeds


def in_onnxruntime(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    onnxruntime.set_default_logger_severity(4)
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, enable_fallback=False)
        return session.run(None, feeds)
    except Exception as error:  # its classes share no other base
        raise NoAnswerError(str(error)) from None


def in_reference(model, feeds):
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            return list(map(np.asarray, ReferenceEvaluator(model).run(None, {k: x.copy() for k, x in feeds.items()})))
    except Exception as error:
        raise NoAnswerError(repr(error)) from None


def interpreted(model, feeds):
    importer, values, sizes = Importer(model, Options()), {}, {}
    bound = bind_sizes(list(importer.inputs.items()), [x.shape for x in feeds.values()])
    while True:
        try:
            return interpret(importer.graph(bound, values=values, sizes=sizes), list(feeds.values()))
        except ValuesNeededError as need:
            if set(need.names) <= values.keys() and set(need.sizes) <= sizes.keys():
                raise
            values |= {name: feeds[name] for name in need.names}
            sizes |= {name: bound[name] for name in need.sizes}


def compiled(model, feeds):
    declared = copy.deepcopy(model)
    for output in declared.graph.output:  # a model that specialises needs some type for each
        output.type.tensor_type.elem_type = TensorProto.FLOAT
    return ge.compile(declared).run(feeds)


def compare(case, results, expected):
    if case.defined:
        results, expected = (case.defined([np.array(y) for y in side]) for side in (results, expected))
    for got, want in zip(results, expected, strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if got.dtype.kind != "f" and case.error >= 1:
            np.testing.assert_allclose(got.astype(float), want, rtol=0, atol=case.error)
        elif got.dtype.kind != "f" or case.exact:
            np.testing.assert_array_equal(got, want)
            np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(want[got == 0]), "the signs of zeros")
        else:
            relative = _RELATIVE_ERRORS[got.itemsize]
            absolute = max(case.error * max(relative / _RELATIVE_ERRORS[4], 1), float(np.finfo(got.dtype).tiny))
            np.testing.assert_allclose(got.astype(float), want.astype(float), rtol=relative, atol=absolute)


def expected_of(case, model, feeds):
    if case.oracle:
        with np.errstate(all="ignore"):
            return list(map(np.asarray, case.oracle(*case.inputs)))
    try:
        return (in_reference if case.departs else in_onnxruntime)(model, feeds)
    except NoAnswerError:
        return in_reference(model, feeds)


def judge(draw, route):
    """Check one case, and return whether an oracle had an answer to it."""
    case = draw.case()
    model, feeds = model_of(draw, case)
    try:
        if case.invalid:
            with pytest.raises(NoAnswerError):
                in_onnxruntime(model, feeds)
            with pytest.raises((ArgumentError, BoundsError, DivisionByZeroError, ShapeError)):
                route(model, feeds)
        else:
            expected = expected_of(case, model, feeds)
            compare(case, route(model, feeds), expected)
    except NoAnswerError:
        return False
    except BaseException as error:
        error.add_note(f"{draw.op}, opset {draw.opset}, seed {draw.seed}: {case}")
        raise
    return True
