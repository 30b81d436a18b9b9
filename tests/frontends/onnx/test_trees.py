"""Tree ensembles: their kernel, and the tables that are refused. The differential test has their attributes."""

import numpy as np
import pytest
from onnx.numpy_helper import from_array

import ge
from ge.errors import ArgumentError, FormatError, ShapeError
from ge.es_api import es_all as es
from ge.serving.independence import dependence
from tests.frontends.onnx.differential import ml  # noqa: F401  (it declares the cases)
from tests.frontends.onnx.differential.draws import ML, Draw
from tests.frontends.onnx.differential.judging import compiled, in_onnxruntime, judge
from tests.frontends.onnx.models import floats
from tests.frontends.onnx.trees import chain, one_model, regressor


@pytest.mark.parametrize("op_type", ["TreeEnsembleRegressor", "TreeEnsembleClassifier", "TreeEnsemble"])
def test_the_kernel(op_type):
    assert all(judge(Draw(ML, op_type, seed), compiled) for seed in range(6))


def test_any_number_of_rows_through_a_deep_tree(tmp_path):
    ge.compile(chain(300)).save(tmp_path / "chain.om")
    model = ge.load(tmp_path / "chain.om")
    for rows in (0, 1, 5000):
        x = 200 * floats(rows, 2)
        np.testing.assert_array_equal(model.run([x])[0], np.ceil(x[:, :1]).clip(0, 300))
    assert {task["unit"] for task in model.report({"x": (8, 2)})["tasks"]} == {"vector"}


@pytest.mark.parametrize(("number", "name"), [(1, "SOFTMAX"), (2, "LOGISTIC")])
def test_the_numbers_of_transforms_are_the_specifications(number, name):
    tensors = {"nodes_modes": np.uint8([0]), "nodes_splits": np.float32([0.5]), "leaf_weights": np.float32([1, 2])}
    attrs = {key: from_array(x) for key, x in tensors.items()} | {"leaf_targetids": [0, 1], "n_targets": 2}
    attrs |= {f"nodes_{key}": [1] for key in ("featureids", "trueleafs", "falseleafs", "falsenodeids")}
    model = one_model(
        "TreeEnsemble", 5, attrs | {"nodes_truenodeids": [0], "tree_roots": [0], "post_transform": number}
    )
    same, feeds = regressor(n_targets=2, target_ids=[0, 1], post_transform=name), {"x": floats(9, 2)}
    np.testing.assert_allclose(ge.compile(model).run(feeds), in_onnxruntime(same, feeds), rtol=1e-5)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, FormatError, "cycle"),
        ({"nodes_modes": ["BRANCH_LEQ", "BRANCH_EQ", "LEAF"]}, FormatError, "cycle"),
        ({"nodes_falsenodeids": [7, 0, 0]}, FormatError, "names node 7 of tree 0"),
        ({"nodes_falsenodeids": [2**32 + 2, 0, 0]}, FormatError, "too large"),
        ({"nodes_treeids": [0, 0, 1]}, FormatError, "names node 2 of tree 0"),
        ({"nodes_nodeids": [0, 1, 1]}, FormatError, "same id"),
        ({"nodes_values": [0.5]}, FormatError, "nodes_values has 1 entries, not 3"),
        ({"nodes_modes": ["BRANCH", "LEAF", "LEAF"]}, FormatError, "unknown mode"),
        ({"nodes_featureids": [-1, 0, 0]}, FormatError, "negative"),
        ({"nodes_featureids": [2, 0, 0]}, ShapeError, "test 3 features, but X has 2"),
        ({"target_nodeids": [1, 3]}, FormatError, "a weight names node 3"),
        ({"target_ids": [0, 1]}, FormatError, "target is not among"),
        ({"nodes_missing_value_tracks_true": [3, 0, 0]}, FormatError, "neither 0 nor 1"),
        ({"base_values_as_tensor": from_array(np.complex64([1j]))}, FormatError, "cannot be of type complex64"),
        ({"base_values_as_tensor": from_array(np.int32([1]))}, FormatError, "cannot be of type int32"),
        ({"n_targets": 2**40}, FormatError, "more than"),
    ],
)
def test_a_bad_table_is_refused(changes, error, message):
    with pytest.raises(error, match=message):
        ge.compile(regressor(**changes))


def test_rows_are_proved_independent():
    graph = ge.compile(regressor()).graph
    assert dependence(graph, graph.inputs[0].type.shape[0]) is None


@pytest.mark.parametrize(
    ("feature", "children"), [(0, [0, -1]), (0, [1, -1]), (0, [-2, -1]), (-1, [-1, -1]), (2, [-1, -1])]
)
def test_the_op_checks_its_tables_itself(feature, children):
    with pytest.raises((ArgumentError, ShapeError)):
        es.TreeEnsemble(floats(1, 2), [feature], [0.5], [children], [[0]], [[1.0]])
