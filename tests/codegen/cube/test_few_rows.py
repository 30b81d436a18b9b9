import ml_dtypes
import numpy as np
import pytest

import ge


@pytest.mark.parametrize(
    "finish", [lambda y, x: y + x[:, :1] * 2, lambda y, x: np.maximum(y, 0)], ids=["after", "in tile"]
)
def test_narrow_weights_serve_every_small_count_of_rows(finish):
    rng = np.random.default_rng(0)
    w = rng.standard_normal((1100, 300)).astype(ml_dtypes.bfloat16)
    function = ge.jit(lambda x: finish(x @ ge.constant(w).astype(np.float32), x), dynamic={"x": {0: "m"}})
    for rows in (*range(1, 16), 25, 57):
        x = rng.standard_normal((rows, 1100), np.float32)
        np.testing.assert_allclose(function(x), finish(x @ w.astype(np.float32), x), atol=1e-3, strict=True)
