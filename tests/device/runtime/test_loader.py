import pytest

from ge.device.runtime.loader import Library, ObjectCode
from tests.device.runtime.processes import output_of


def test_kernels_load_when_free_pages_are_gigabytes_apart():
    script = """
        import mmap
        x, kept = np.linspace(0, 1, 64 * 64, dtype=np.float32).reshape(64, 64), []
        for _ in range(60):
            kept += [mmap.mmap(-1, mmap.PAGESIZE) for _ in range(300)]
            with mmap.mmap(-1, mmap.PAGESIZE):
                kept.append(mmap.mmap(-1, 3 << 30, mmap.MAP_PRIVATE, 0))  # addresses only, with no memory behind them
            kept.append(function := ge.jit(lambda x: np.exp(x @ x)))
            np.testing.assert_allclose(function(x), np.exp(x @ x), rtol=1e-4)
        print(len(kept))
    """
    assert output_of(script) == str(60 * 302)


def test_a_missing_function_is_found_before_anything_is_loaded():
    with pytest.raises(OSError, match="no_such_function"):
        Library([ObjectCode("kernel", b"", ("no_such_function",))])
