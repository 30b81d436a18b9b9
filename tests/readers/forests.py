"""Damaged tree ensembles. One that is read must predict as ONNX Runtime and ONNX's reference do, if they agree."""

import os

import numpy as np

import ge
from tests.frontends.onnx.differential.draws import ML, Draw
from tests.readers import damage


def tree_ensemble(random):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    # Only this reader needs ONNX Runtime. `ml` declares the cases.
    from tests.frontends.onnx.differential import judging, ml  # noqa: F401

    op_type = random.choice(["TreeEnsembleRegressor", "TreeEnsembleClassifier", "TreeEnsemble"])
    case = (draw := Draw(ML, op_type, random.randrange(10**6))).case()
    model, feeds = judging.model_of(draw, case)
    feeds = {name: np.nan_to_num(x) for name, x in feeds.items()} if random.random() < 0.5 else feeds
    (node,) = model.graph.node
    if random.random() < 0.5:
        node.CopyFrom(damage.message(node, random))
    else:  # an entry of a table, which makes cycles, shared nodes and ones that nothing leads to
        column = random.choice([item.ints for item in node.attribute if item.ints])
        column[random.randrange(len(column))] = random.choice(random.choice([column, column, damage.INTEGERS]))
    if any(item.name == "n_targets" and item.i > 1000 for item in node.attribute):
        return ge.estimate(model, input_shape={name: x.shape for name, x in feeds.items()})
    with np.errstate(all="ignore"):
        results = (judging.compiled if random.random() < 0.03 else judging.interpreted)(model, feeds)
    case.error = 2e-3  # ONNX Runtime's PROBIT has few digits
    try:
        expected = judging.in_reference(model, feeds)
        judging.compare(case, judging.in_onnxruntime(model, feeds), expected)
    except (judging.NoAnswerError, AssertionError):
        return None
    return judging.compare(case, results, expected)
