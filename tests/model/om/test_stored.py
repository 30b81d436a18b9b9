"""Files of format version 1 that are never written again. Every release must open them as they are."""

import hashlib
import json
from functools import partial

import numpy as np
import pytest

import ge
from ge.errors import ArgumentError, BoundsError, RangeError, ShapeError, UnsupportedError
from ge.loading import load_bundle
from tests.model import stored
from tests.model.checks import assert_same
from tests.model.saved import rewrite, sections
from tests.model.stored import FILES, WEIGHT, path_of, ramp

PIXELS = (np.arange(4 * 4 * 4 * 3) * 37 % 256).astype(np.uint8).reshape(4, 4, 4, 3)
CALLS = {
    "sizes": (stored.sizes, [(ramp(6, 4), ramp(3, 4)), (ramp(11, 4), ramp(2, 4)), (ramp(2, 4), ramp(5, 4))]),
    "control_flow": (stored.control_flow_in_numpy, [(ramp(5, 4), np.array([4])), (ramp(2, 4), np.array([0]))]),
    "custom": (stored.custom_in_numpy, [(ramp(5),), (ramp(40),)]),
    "packed": (
        partial(stored.packed, convolve=stored.convolution_in_numpy, cast=np.ndarray.astype),
        [(ramp(1, 6, 5, 5), PIXELS[:2].reshape(2, -1)[:, :10])],
    ),
    "geared": (stored.geared_in_numpy, [(PIXELS,), (PIXELS[:1],)]),
    "broadcast": (lambda x, y: [x + y], [(ramp(3), ramp(3)), (ramp(3), ramp(1)), (ramp(1), ramp(4))]),
}


def test_the_files_are_as_they_were_written():
    paths = sorted([*FILES.glob("version_1*.om"), *FILES.glob("weight/weight_*")])
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in paths))
    assert digest.hexdigest() == "ce1e30ac897170945607eeefaa5208bedf63266b7b0a0a12fa26d2c55f5db629"


@pytest.mark.parametrize("name", CALLS)
def test_a_stored_file_is_compiled_and_may_be_saved_again(name, tmp_path):
    compiled = ge.load(path_of(name), trust_code=name == "custom")
    compiled.save(tmp_path / "again.om")
    function, calls = CALLS[name]
    for model in (compiled, ge.load(tmp_path / "again.om")):
        for inputs in calls:
            assert_same(model.run(inputs), list(function(*inputs)), tolerance=1e-5)


def test_the_stored_weights_are_packed():
    weights = sections(path_of("packed"))[1]["models"][0]["weights"]
    assert {step for weight in weights for step, _ in weight["steps"]} == {"transpose", "reshape", "crop", "cast"}


def test_stored_errors_are_raised():
    with pytest.raises(BoundsError, match=r"at stored\.py:\d+ in control_flow"):
        ge.load(path_of("control_flow")).run([ramp(2, 4), np.array([2])])
    with pytest.raises(ArgumentError, match="RunningPeak: ValueError: a sample is too loud"):
        ge.load(path_of("custom"), trust_code=True).run([np.float32([1, 200])])
    with pytest.raises(UnsupportedError, match="RunningPeak"):
        ge.load(path_of("custom"), trust_code=False)
    with pytest.raises(ShapeError, match="do not broadcast"):
        ge.load(path_of("broadcast")).run([ramp(2), ramp(3)])


def test_stored_options_and_the_defaults_that_they_leave_out():
    model = ge.load(path_of("geared"))
    assert model.gear_shapes() == [{"image": (1, 4, 4, 3)}, {"image": (4, 4, 4, 3)}]
    options = model.options
    assert [block.settings for block in options.insert_op_conf] == [stored.AIPP]
    assert (options.soc_version, options.input_format) == ("Ascend910B1", "NCHW")
    assert (options.precision_mode, options.weight_quantization) == ("origin", "none")


def test_a_stored_bundle_with_external_weights():
    single, ranged = load_bundle(path_of("bundle"))
    assert_same(single.run([ramp(1, 20)]), [ramp(1, 20) @ WEIGHT])
    assert_same(ranged.run([ramp(8, 20)]), [ramp(8, 20) @ WEIGHT], tolerance=1e-3)
    with pytest.raises(RangeError, match="2 to 8"):
        ranged.run([ramp(9, 20)])


def edited(name, edit, tmp_path):
    (path := tmp_path / "edited.om").write_bytes(path_of(name).read_bytes())
    rewrite(path, lambda manifest, _: edit(manifest["models"][0]))
    return path


def test_a_variant_is_found_though_its_op_spells_the_guard_otherwise(tmp_path):
    def respell(model):
        (guard,) = model["graph"]["guards"]
        guard["margin"] = ["*", 2, guard["margin"]]

    assert ge.load(edited("broadcast", respell, tmp_path)).run([[1, 2], [10]])[0].tolist() == [11, 12]


def test_sizes_that_depend_on_data_may_be_numbered_otherwise(tmp_path):
    path = edited("sizes", lambda model: model.update(json.loads(json.dumps(model).replace('"?', '"?9'))), tmp_path)
    assert_same(ge.load(path).run([ramp(6, 4), ramp(3, 4)]), list(stored.sizes(ramp(6, 4), ramp(3, 4))))


def test_what_a_later_release_may_add(tmp_path):
    def add(model):
        model["notes"] = model["graph"]["nodes"][0]["notes"] = "ignored"
        model["graph"]["guards"][0].update(error="LaterError", implied=False)

    with pytest.raises(ge.GEError, match="needs"):
        ge.load(edited("broadcast", add, tmp_path)).run([[1, 2], [10]])
    with pytest.raises(UnsupportedError, match=r"(?s)edited\.om: it has the option haste.*Upgrade"):
        ge.load(edited("broadcast", lambda model: model["options"].update(haste=1), tmp_path))
