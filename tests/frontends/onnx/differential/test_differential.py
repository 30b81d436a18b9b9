"""Every op that the ONNX importer takes, against ONNX Runtime, on special values and combinations of attributes.

ONNX's reference evaluator judges what ONNX Runtime cannot run, and the cases that say how it departs from the
specification.
"""

import importlib
import sys

import onnx
import pytest

from ge.frontends.onnx.checking import AUDITED_OPSET
from ge.frontends.onnx.registry import TRANSLATORS, Only
from tests.frontends.onnx.differential.draws import GENERATORS, Draw
from tests.frontends.onnx.differential.judging import compiled, interpreted, judge

for family in ("arithmetic", "arrays", "control", "images", "layers", "microsoft", "ml"):
    importlib.import_module(f"tests.frontends.onnx.differential.{family}")

OPS = sorted(GENERATORS)
NAMES = ["::".join(filter(None, op)) for op in OPS]
QUICK, THOROUGH = range(10), range(10, 50)

_RANDOM = "its draws are its own, so test_nn.py checks their distribution"
_BODY = "ONNX's own function body defines it, and the conformance suite has its cases"
WITHOUT_CASES = {
    **dict.fromkeys(["RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"], _RANDOM),
    **dict.fromkeys(["Bernoulli", "Multinomial"], _RANDOM),
    **dict.fromkeys(["CausalConvWithState", "FlexAttention", "GeGLU", "GroupedMatMul", "LinearAttention"], _BODY),
    **dict.fromkeys(["LogCumSumExp", "Pack", "SwiGLU", "Unpack"], _BODY),
    "DequantizePacked": "test_nn.py compares each of its formats with the reference",
    **dict.fromkeys(["MatMulNBits", "GatherBlockQuantized"], "test_grouped_weights.py compares them with ONNX Runtime"),
    **dict.fromkeys(["CategoryMapper", "ZipMap"], "test_ml.py has strings and maps"),
}
UNDRAWN_ATTRIBUTES = {
    "Constant": {"value_string", "value_strings"},  # test_ml.py has strings
    "MeanVarianceNormalization": {"across_channels", "normalize_variance"},  # test_importer.py has this older form
    **{op: {"classlabels_strings"} for op in ("LinearClassifier", "SVMClassifier", "TreeEnsembleClassifier")},
    "LabelEncoder": {"keys_strings", "values_strings", "default_string"},
    "OneHotEncoder": {"cats_strings"},
    "TfIdfVectorizer": {"pool_strings"},
    "GroupQueryAttention": {"qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon"},  # their inputs are refused
}


def test_every_op_has_cases_or_a_reason():
    schemas = [s for s in onnx.defs.get_all_schemas() if s.has_function or s.has_context_dependent_function]
    imported = {*TRANSLATORS, *((s.domain, s.name) for s in schemas if s.since_version <= AUDITED_OPSET)}
    assert {op_type for _, op_type in imported - GENERATORS.keys()} == WITHOUT_CASES.keys()


@pytest.mark.parametrize("op", [op for op in OPS if op in TRANSLATORS], ids="::".join)
def test_every_attribute_and_input_is_drawn(op):
    draws = [Draw(*op, seed) for seed in range(THOROUGH.stop)]
    drawn = [draw.case() for draw in draws]
    translator = TRANSLATORS[op]
    attributes = {name for name, kind in translator.attributes.items() if not isinstance(kind, Only)}
    attributes.update(*(draw.schema.attributes for draw in draws if draw.schema))
    assert attributes - {name for case in drawn for name in case.attrs} == UNDRAWN_ATTRIBUTES.get(op[1], set())
    given = {position for case in drawn for position, x in enumerate(case.inputs) if x is not None}
    count = max(len(draw.schema.inputs) for draw in draws) if draws[0].schema else translator.most_inputs
    assert len(given) >= count or count == sys.maxsize


@pytest.mark.parametrize("op", OPS, ids=NAMES)
@pytest.mark.parametrize("seeds", [QUICK, pytest.param(THOROUGH, marks=pytest.mark.models)], ids=["quick", "thorough"])
def test_translation(seeds, op):
    assert sum(judge(Draw(*op, seed), interpreted) for seed in seeds) >= len(seeds) / 2


@pytest.mark.models
@pytest.mark.parametrize("op", OPS, ids=NAMES)
def test_compiled(op):
    judged = (seed for seed in range(THOROUGH.stop, 2 * THOROUGH.stop) if judge(Draw(*op, seed), compiled))
    assert len([next(judged) for _ in range(3)]) == 3
