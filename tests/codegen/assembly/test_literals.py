"""Kernels that differ only in literals share their code."""

import numpy as np
import pytest

import ge
from ge.es_api import es_all as es

rng = np.random.default_rng(0)
X = rng.standard_normal((3, 20, 24), np.float32)


def functions(model):
    return {task.kernel for task in model.program.tasks if task.kernel}


def check(layer, numbers, arrays, count, **tolerances):
    def layers(*xs):
        return [layer(x, number) for x, number in zip(xs, numbers, strict=True)]

    model = ge.jit(layers).compile(*arrays)
    assert len(functions(model)) == count
    for actual, expected in zip(model.run(arrays), layers(*arrays), strict=True):
        np.testing.assert_allclose(actual, expected, **{"rtol": 0} | tolerances, strict=True)
    return model


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int8])
def test_layers_with_other_numbers_are_one_function(dtype):
    check(lambda x, k: np.where(x < k, k, x + (k + 1)), [3, 5, -7], list((X * 9).astype(dtype)), 1)


def test_special_values_are_loaded_as_they_are():
    model = check(lambda x, k: x * k, [np.nan, -0.0, np.inf], list(np.abs(X)), 1)
    assert np.signbit(model.run(list(np.abs(X)))[1]).all()


@pytest.mark.parametrize("layer", [lambda x, k: x // k, lambda x, k: x * k, lambda x, k: (x + k) % k])
def test_a_literal_that_makes_better_code_stays(layer):
    check(layer, [3, 4, 8], list((X * 99).astype(np.int32)), 3)


def test_literals_that_agree_stay():
    model = check(lambda x, k: x * k + 0.5, [3.0, 5.0, 7.0], list(X), 1, atol=1e-5)
    assert sorted(x.item() for x in model.program.constants.values()) == [3, 5, 7]


def test_products_share_their_code_with_the_padding_that_they_write(tmp_path):
    weights = rng.standard_normal((1, 1, 16, 16), np.float32)

    def layer(x, k):
        y = es.Conv2D(x, weights, strides=[1] * 4, pads=[0] * 4) * k
        return np.pad(y, [(0, 0), (1, 1), (1, 1), (0, 0)], constant_values=-k)

    weights.flags.writeable = False
    images = list(rng.standard_normal((3, 1, 12, 12, 16), np.float32))
    model = check(layer, [3.0, 5.0, 7.0], images, 1, atol=1e-4)
    model.save(tmp_path / "a.om")
    np.testing.assert_array_equal(ge.load(tmp_path / "a.om").run(images), model.run(images))
