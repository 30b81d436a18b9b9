"""Every mapped op against TensorFlow at its edges: the same results, and an error wherever TensorFlow raises one."""

import importlib
from collections import defaultdict

import numpy as np
import pytest
from ml_dtypes import finfo

import ge
from ge.frontends.tensorflow.attributes import harmless
from ge.frontends.tensorflow.registry import TRANSLATORS
from tests.frontends.tensorflow import edge_programs
from tests.frontends.tensorflow.edge_cases import CASES

pytestmark = pytest.mark.models

BY_OP = defaultdict(list)
for case in CASES:
    BY_OP[case.op].append(case)

# Their errors are relative to the largest output: they sum, or TensorFlow's formula cancels, as exp(x) - 1 does.
SUMS = ("Conv", "MatMul", "AvgPool", "Norm", "Bilinear", "Einsum", "Sum", "Mean", "Cumsum", "LogSoftmax")
CANCELLING = ("Elu", "Selu")
# TensorFlow's vector and scalar loops give zeros of different signs.
UNSIGNED_ZEROS = ("Maximum", "Minimum", "Relu", "Relu6", "Xdivy", "Xlog1py", "Xlogy")
EXACT = ("Cast", "FloorDiv", "FloorMod", "Mod", "Range", "FakeQuant", "Max", "Min", "Clip", "Nearest")


def assert_same(op, ours, theirs):
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    if ours.dtype.kind in "biu":
        np.testing.assert_array_equal(ours, theirs)
        return
    info, (ours, theirs) = finfo(ours.dtype), (ours.astype(np.float64), theirs.astype(np.float64))
    tolerance = 0 if any(word in op for word in EXACT) else float(info.eps) * (4 if info.bits == 16 else 64)
    scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=0) if any(word in op for word in SUMS) else op in CANCELLING
    np.testing.assert_allclose(ours, theirs, tolerance, float(info.tiny) + tolerance * scale)
    if op not in UNSIGNED_ZEROS and not scale:
        zeros = (ours == 0) & (theirs == 0)
        np.testing.assert_array_equal(np.signbit(ours[zeros]), np.signbit(theirs[zeros]))


def assert_agree(op, ours, theirs):
    """Each is a list of results, or an error."""
    assert isinstance(ours, ge.GEError) == isinstance(theirs, Exception), f"ge: {ours}\nTensorFlow: {theirs}"
    if isinstance(ours, list):
        defined = 3 if "BatchNorm" in op else None  # the rest is scratch space
        for a, b in zip(ours[:defined], theirs[:defined], strict=True):
            assert_same(op, a, np.asarray(b))


@pytest.mark.parametrize("op", BY_OP)
def test_a_node(oracle, op):
    """All cases are interpreted, with fixed sizes and with open ones. The first and one other are compiled too."""
    nodes = importlib.import_module("tests.frontends.tensorflow.single_nodes")
    answered = [(case, answer) for case in BY_OP[op] if (answer := nodes.tensorflows(case)) is not None]
    assert any(isinstance(answer, list) for _, answer in answered)
    other = int(np.random.default_rng(list(op.encode())).integers(len(answered)))
    for number, (case, answer) in enumerate(answered):
        node = nodes.Node(case)
        ways = [(False, False), (True, False), *[(False, True)] * (number == 0), *[(True, True)] * (number == other)]
        for is_open, is_compiled in ways:
            try:
                ours = node.run(is_open=is_open, is_compiled=is_compiled, is_bad=isinstance(answer, Exception))
                assert_agree(op, ours, ValueError("refused") if case.is_refused else answer)
            except AssertionError as error:
                raise AssertionError(f"{case}, {is_open=}, {is_compiled=}") from error


@pytest.mark.parametrize("form", edge_programs.FORMS)
@pytest.mark.parametrize("name", edge_programs.PROGRAMS)
def test_a_program(oracle, name, form):
    graph_def, output, run = edge_programs.build(oracle, name, form)
    model, failures = ge.compile(graph_def, out_nodes=output), 0
    for feeds in edge_programs.FEEDS:
        try:
            theirs = [run(feeds)]
        except oracle.tf.errors.OpError as error:
            theirs, failures = error, failures + 1
        try:
            ours = model.run({spec.name: feeds[spec.name] for spec in model.inputs})
        except ge.GEError as error:
            ours = error
        assert_agree("Sum", ours, theirs)
    assert failures < len(edge_programs.FEEDS)
    assert (failures > 0) != name.endswith("never_fails")


def test_every_mapped_op_has_a_case(oracle):
    covered = set(BY_OP)
    for name in edge_programs.PROGRAMS:
        for form in edge_programs.FORMS:
            graph_def = edge_programs.build(oracle, name, form)[0]
            for nodes in (graph_def.node, *(function.node_def for function in graph_def.library.function)):
                covered |= {node.op for node in nodes}
    assert sorted(TRANSLATORS.keys() - covered) == []


def test_the_known_attributes_are_tensorflows(oracle):
    from tensorflow.python.framework import op_def_registry

    for op, translator in TRANSLATORS.items():
        theirs = {attribute.name for attribute in op_def_registry.get(op).attr}
        assert theirs <= {*translator.attributes, *harmless(op)}, op
        # The 2-D and 3-D forms share a translator, and an Assert's message comes from its inputs.
        assert {*translator.attributes} - theirs <= {"explicit_paddings", "_message"}, op
