"""An attribute, an input or an output that a translator does not know is refused."""

import onnx
import pytest
from onnx import helper

import ge
from ge.frontends.onnx import checking
from ge.frontends.onnx.registry import TRANSLATORS
from tests.frontends.onnx.differential import test_differential
from tests.frontends.onnx.differential.draws import Draw
from tests.frontends.onnx.differential.judging import interpreted, model_of
from tests.frontends.onnx.models import check, floats, parse
from tests.ops.oracle import one_node

SCHEMALESS = [op for op in test_differential.OPS if op in TRANSLATORS and not onnx.defs.has(op[1], op[0])]


def drawn(op):
    draw = Draw(*op, 0)
    return model_of(draw, draw.case())


@pytest.mark.parametrize("op", [*SCHEMALESS, ("", "Relu"), ("", "Softsign")], ids="::".join)
def test_an_unknown_attribute_is_refused_even_if_it_is_zero(op):
    model, feeds = drawn(op)
    model.graph.node[0].attribute.append(helper.make_attribute("novelty", 0))
    with pytest.raises(ge.GEError, match="attribute novelty"):
        interpreted(model, feeds)


@pytest.mark.parametrize("op", [op for op in SCHEMALESS if op[1] != "QLinearConcat"], ids="::".join)
def test_an_unknown_input_or_output_is_refused(op):
    for side, name in (("input", "x0"), ("output", "more")):
        model, feeds = drawn(op)
        names = getattr(model.graph.node[0], side)
        names.extend([""] * (20 - len(names)) + [name])
        with pytest.raises(ge.GEError, match=f"{side} 20, {name}, is not supported"):
            interpreted(model, feeds)


@pytest.mark.parametrize(
    ("attrs", "message"), [({"scale": 0.0}, "scale cannot be 0"), ({"interleaved": "no"}, "must be of type INT")]
)
def test_a_known_attribute_with_another_value_or_type_is_refused(attrs, message):
    inputs = [floats(1, 1, 1, 2), [[0]], floats(1, 1), floats(1, 1)]
    with pytest.raises(ge.GEError, match=message):
        interpreted(*one_node("RotaryEmbedding", inputs, attrs, domain="com.microsoft"))


def test_what_a_newer_opset_adds_is_refused_unless_it_has_its_default(monkeypatch):
    monkeypatch.setattr(checking, "AUDITED_OPSET", 13)
    inputs = [floats(2, 3), [3, 2]]
    assert interpreted(*one_node("Reshape", inputs, {"allowzero": 0}, constants=[1]))[0].shape == (3, 2)
    with pytest.raises(ge.GEError, match="attribute allowzero"):
        interpreted(*one_node("Reshape", inputs, {"allowzero": 1}, constants=[1]))
    with pytest.raises(ge.GEError, match="input 3"):
        interpreted(*one_node("Pad", [floats(2, 3), [1, 1], None, [0]], {}, constants=[1, 3]))


def test_an_attribute_with_two_values_is_refused():
    model, feeds = one_node("Elu", [floats(3)], {"alpha": 2.0})
    model.graph.node[0].attribute.append(helper.make_attribute("alpha", 3.0))
    with pytest.raises(ge.GEError, match="two values"):
        interpreted(model, feeds)


def test_the_notes_of_tools_are_no_attributes():
    model, feeds = one_node("Resize", [floats(3), None, None, [6]], {"__origin": "tool"}, constants=[3])
    assert interpreted(model, feeds)[0].shape == (6,)


def test_a_call_passes_only_what_its_function_takes():
    def calling(attributes):
        text = f"""g (float[3] x) => (float[3] y) {{ y = local.Leak<{attributes}>(x) }}
            <domain: "local", opset_import: ["": 18]>
            Leak <slope> (x) => (y) {{ y = LeakyRelu<alpha: float = @slope>(x) }}"""
        return parse(text, domains=', "local": 1')

    check(calling("slope = 0.5"), [floats(3)])
    with pytest.raises(ge.GEError, match="attribute slop is"):
        ge.compile(calling("slop = 0.5"))
