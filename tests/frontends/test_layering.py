"""The check in `layering.py`, which guards every test of the frontends, the backend and the ops, does catch a use."""

import numpy as np
import pytest

from ge.frontends.onnx.registry import TRANSLATORS
from tests.frontends.onnx.models import import_model, parse


def import_with_translator(expression, monkeypatch):
    function = eval(f"lambda node, x: {expression}", {"__name__": "ge.frontends.onnx.trial", "np": np})
    monkeypatch.setitem(TRANSLATORS, ("", "Relu"), TRANSLATORS["", "Relu"]._replace(function=function))
    return import_model(parse("g (float[2, 2] x) => (float[2, 2] y) { y = Relu(x) }"))


@pytest.mark.parametrize("expression", ["np.moveaxis(x, 0, 1)", "np.floor(x)", "x.astype(int)", "x.T", "x @ x"])
def test_a_translator_that_uses_numpy_fails(expression, monkeypatch):
    with pytest.raises(pytest.fail.Exception, match="trial, line 1, uses the NumPy layer"):
        import_with_translator(expression, monkeypatch)


def test_operators_and_subscripts_belong_to_the_library(monkeypatch):
    graph = import_with_translator("x[::-1] ** 2 + 1", monkeypatch)
    assert [node.type for node in graph.nodes if node.inputs] == ["StridedSlice", "Square", "Add"]
