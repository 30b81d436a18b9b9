import numpy as np
import pytest

from ge.graph.constants import content_key, freeze, has_bits_of


@pytest.mark.parametrize("size", [3, 3000])
def test_a_frozen_array_keeps_the_contents_first_seen(size):
    source = np.arange(size, dtype=np.float32)
    frozen = freeze(source)
    source[0] = 7
    assert frozen[0] == 0
    assert not frozen.flags.writeable


def test_equal_contents_are_stored_once():
    source = np.arange(3000.0)
    assert freeze(source) is freeze(source.copy())


@pytest.mark.parametrize("size", [2, 3000])
def test_keys_tell_bits_dtypes_and_shapes_apart(size):
    zeros = np.zeros(size, np.float32)
    frozen = [freeze(x) for x in (zeros, -zeros, zeros.view(np.int32), zeros.reshape(2, -1))]
    assert len({content_key(x) for x in frozen}) == 4


def test_large_arrays_that_differ_in_any_one_place_stay_apart():
    arrays = [np.arange(100_003) == place for place in (0, 2000, 2001, 50_500, 100_002)]
    frozen = [freeze(x) for x in arrays]
    assert all(np.array_equal(x, y) and freeze(x.copy()) is y for x, y in zip(arrays, frozen, strict=True))


@pytest.mark.parametrize("place", [0, 20_000, -1])
def test_bits_are_compared_across_layouts_and_casts(place):
    model = np.zeros((300, 200), np.float32)
    model[1, 1] = np.nan
    narrow = np.asfortranarray(model, np.float16)
    assert has_bits_of(narrow, model) and has_bits_of(narrow[:0], model[:0])
    model.flat[place] = -0.0
    assert not has_bits_of(narrow, model)
