import numpy as np
import pytest

from ge.trace.digests import Region


@pytest.mark.parametrize(("start", "size"), [(0, 0), (1, 5), (0, 8192), (3, 100_001)])
def test_any_bit_within_a_region_counts_and_none_outside(start, size):
    memory = np.zeros(start + size + 1, np.uint8)
    region = Region(memory.ctypes.data + start, size)
    before = region.digest()
    for place in {*range(0, memory.size, 331), *range(min(start + 16, memory.size)), memory.size - 2, memory.size - 1}:
        for bit in (1, 128):
            memory[place] ^= bit
            assert (region.digest() != before) == (start <= place < start + size)
            memory[place] ^= bit
    assert region.digest() == before


def test_edits_that_a_sum_would_miss():
    weights = np.random.default_rng(0).standard_normal((64, 2048), np.float32)
    region, original = Region(weights.ctypes.data, weights.nbytes), weights.copy()
    seen = {region.digest()}
    for edited in (original[::-1], original[:, ::-1], np.roll(original, 2), -original, original.T.reshape(64, -1)):
        weights[...] = edited
        seen.add(region.digest())
    assert len(seen) == 6
