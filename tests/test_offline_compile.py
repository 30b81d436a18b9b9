import numpy as np
import pytest

import ge
from ge.errors import ArgumentError, FormatError
from ge.offline_compile import (
    GraphWithOptions,
    build_finalize,
    build_initialize,
    build_model,
    bundle_build_model,
    bundle_save_model,
    save_model,
)
from tests.model.checks import whole
from tests.model.saved import WEIGHT, linear_graph


@pytest.fixture(autouse=True)
def finalized():
    yield
    build_finalize()


def test_a_models_options_override_the_global_ones(tmp_path):
    build_initialize({"ge.socVersion": "Ascend310P3", "ge.exec.disableReuseMemory": "1", "input_shape": "x:2,20"})
    save_model(tmp_path / "a", build_model(linear_graph(WEIGHT), {"input_format": "ND", "input_shape": "x:3,20"}))
    build_finalize()
    save_model(str(tmp_path / "b.om"), build_model(linear_graph(WEIGHT)))
    a, b = ge.load(tmp_path / "a.om"), ge.load(tmp_path / "b.om")
    assert (a.inputs[0].shape, a.options.soc_version, a.options.disable_reuse_memory) == (
        (3, 20),
        "Ascend310P3",
        True,
    )
    assert (b.inputs[0].shape, b.options.soc_version) == (("batch", 20), "Ascend910B1")


@pytest.mark.parametrize("trust_code", [True, False])
def test_a_bundle_stores_shared_weights_once(tmp_path, trust_code):
    weight = whole(256, 256)
    members = [GraphWithOptions(linear_graph(weight), {"input_shape": f"x:{rows},256"}) for rows in (2, 9)]
    bundle_save_model(tmp_path / "both", bundle_build_model(members))
    assert (tmp_path / "both.om").stat().st_size < 1.4 * weight.nbytes
    for model, rows in zip(ge.load_bundle(tmp_path / "both.om", trust_code), (2, 9), strict=True):
        np.testing.assert_array_equal(model.run([whole(rows, 256)])[0], whole(rows, 256) @ weight)


def test_models_and_bundles_are_not_mistaken_for_each_other(tmp_path):
    bundle = bundle_build_model([GraphWithOptions(linear_graph(WEIGHT))])
    bundle_save_model(tmp_path / "bundle", bundle)
    save_model(tmp_path / "model", bundle[0])
    with pytest.raises(FormatError, match="is a bundle"):
        ge.load(tmp_path / "bundle.om")
    with pytest.raises(FormatError, match="not a bundle"):
        ge.load_bundle(tmp_path / "model.om")
    with pytest.raises(ArgumentError, match="bundle_save_model"):
        save_model(tmp_path / "x", bundle)
    with pytest.raises(ArgumentError, match="Use save_model"):
        bundle_save_model(tmp_path / "x", bundle[0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: build_initialize({"soc_verison": "Ascend310"}), "Did you mean soc_version"),
        (lambda: build_initialize({"ge.socVersion": "Ascend1"}), "Ascend1"),
        (lambda: build_model(linear_graph(WEIGHT), ["input_format"]), "Pass a dict"),
        (lambda: bundle_build_model([]), "list of GraphWithOptions"),
        (lambda: bundle_build_model([linear_graph(WEIGHT)]), "list of GraphWithOptions"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(ge.GEError, match=message):
        call()
