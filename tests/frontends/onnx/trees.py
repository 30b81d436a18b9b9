"""Small models of one tree."""

import numpy as np
from onnx import helper

from tests.frontends.onnx.differential.draws import ML
from tests.frontends.onnx.models import parse


def regressor(**changes):
    """A stump on feature 1, for any number of rows."""
    attrs = {
        "n_targets": 1,
        "nodes_treeids": [0, 0, 0],
        "nodes_nodeids": [0, 1, 2],
        "nodes_featureids": [1, 0, 0],
        "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
        "nodes_values": [0.5, 0.0, 0.0],
        "nodes_truenodeids": [1, 0, 0],
        "nodes_falsenodeids": [2, 0, 0],
        "target_treeids": [0, 0],
        "target_nodeids": [1, 2],
        "target_ids": [0, 0],
        "target_weights": [1.0, 2.0],
    }
    return one_model("TreeEnsembleRegressor", 3, attrs | changes)


def one_model(op_type, opset, attrs):
    text = f"g (float[n, 2] x) => (float[n, k] y) {{ y = {ML}.{op_type}(x) }}"
    model = parse(text, domains=f', "{ML}": {opset}')
    model.graph.node[0].attribute.extend(helper.make_attribute(*item) for item in attrs.items())
    return model


def chain(depth):
    """A tree whose leaf k takes the numbers from k - 1 to k."""
    count = 2 * depth + 1
    return regressor(
        nodes_treeids=[0] * count,
        nodes_nodeids=range(count),
        nodes_featureids=[0] * count,
        nodes_modes=["BRANCH_LEQ"] * depth + ["LEAF"] * (depth + 1),
        nodes_values=np.arange(count, dtype=float),
        nodes_truenodeids=np.arange(count) + depth,
        nodes_falsenodeids=[*range(1, depth), *[2 * depth] * (depth + 2)],
        target_treeids=[0] * (depth + 1),
        target_nodeids=range(depth, count),
        target_ids=[0] * (depth + 1),
        target_weights=np.arange(depth + 1.0),
    )
