import math

import numpy as np
import pytest

import ge
from ge.errors import FormatError, UnsupportedError
from ge.es_api import GraphBuilder
from ge.es_api import es_all as es
from tests.model.saved import WEIGHT, rewrite, save_linear, sections

ODD = "caf\udce9"  # as os.fsdecode gives a name that is not UTF-8


@pytest.mark.parametrize("trust_code", [True, False])
@pytest.mark.parametrize("slope", [math.nan, math.inf, -math.inf])
def test_names_and_numbers_that_json_libraries_differ_on(slope, trust_code, tmp_path):
    builder = GraphBuilder(ODD)
    x = builder.create_input(name=ODD, shape=[2, ODD])
    graph = builder.build({ODD: es.LeakyRelu(x, negative_slope=slope)})
    ge.compile(graph, input_shape={ODD: [2, (1, 9)]}).save(tmp_path / "m.om")
    model = ge.load(tmp_path / "m.om", trust_code=trust_code)
    assert [spec.name for spec in model.inputs + model.outputs] == [ODD, ODD]
    np.testing.assert_array_equal(model.run({ODD: [[-1], [2]]})[0], [[-slope], [2]])


def edited(edit, tmp_path):
    path = save_linear(tmp_path / "m.om", WEIGHT)
    rewrite(path, lambda manifest, _: edit(manifest["models"][0]))
    return path


def test_any_unknown_key_is_ignored(tmp_path):
    def add(model):
        for record in (model, model["graph"], model["graph"]["nodes"][0], model["weights"][0]["stored"]):
            record[ODD] = record["notes"] = [2**300, math.nan]

    np.testing.assert_array_equal(ge.load(edited(add, tmp_path)).run([np.eye(20, dtype=np.float32)])[0], WEIGHT)


def test_a_size_may_hold_an_integer_beyond_64_bits(tmp_path):
    guard = {"margin": ["+", 2**70, ["*", -1, "batch"]], "claim": "it is small", "source": None, "error": "ShapeError"}
    ge.load(edited(lambda model: model["graph"]["guards"].append(guard), tmp_path)).save(tmp_path / "again.om")
    assert str(2**70) in str(sections(tmp_path / "again.om")[1]["models"][0]["graph"]["guards"])


def attribute(value):
    return lambda model: model["graph"]["nodes"][-1]["attrs"].update(transpose_x1=value)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda m: m["weights"][0].update(dtype="float4"), "dtype 'float4'"),
        (lambda m: m["weights"][0].update(steps=[["fold", []]]), "step 'fold'"),
        (attribute({"size": ["**", 2, 2]}), r"operator '\*\*'"),
        (attribute({"complex": [0, 1]}), "kind of attribute 'complex'"),
    ],
)
def test_a_later_releases_names_ask_for_an_upgrade(edit, message, tmp_path):
    with pytest.raises(UnsupportedError, match=f"(?s){message}, which this release lacks.*Upgrade"):
        ge.load(edited(edit, tmp_path))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda m: m["weights"][0].update(shape=[20, True]), r"weights\[0\]\.shape\[1\] is True, not"),
        (lambda m: m["weights"][0]["stored"].pop("offset"), "stored is wrong: it needs an offset"),
        (
            lambda m: m["weights"][0].update(steps=[["crop", [-1]]]),
            r"steps\[0\]\[1\]\[0\] is -1, not a number from 0 up",
        ),
        (lambda m: m["graph"]["hints"].update(batch="3"), r"hints\[\.\.\.\] is wrong: Expected `int`"),
        (attribute({"weight": -1}), "a weight's number is -1"),
        (attribute({"size": ["+", 1.0]}), "1.0 is not a size"),
        (attribute({"graph": {"name": "g"}}), "a subgraph has no nodes"),
        (attribute({}), "{} is not an attribute"),
    ],
)
def test_a_value_of_the_wrong_type_is_named(edit, message, tmp_path):
    with pytest.raises(FormatError, match=f"malformed: .*{message}"):
        ge.load(edited(edit, tmp_path))
