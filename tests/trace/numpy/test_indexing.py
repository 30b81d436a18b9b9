"""Reading and writing through every kind of key, against NumPy."""

import numpy as np
import pytest

from ge.errors import BoundsError
from ge.ops.core.tensor import ValueNeededError
from tests.trace.numpy.oracle import ARRAYS, check, check_source, interpreted, run_source, table, trace_source


@table("""
    x[1], x[-1, 2], x[:, 1:], x[::-1, ::2], x[None, ..., None], x[5:], x[-9:9], t[..., -2:0:-1], s[None], s[...], x[()]
    x[: x.shape[0] - 1], w[x.shape[0]], w[:, -x.shape[0] :], x[:, x.shape[1] // 2 :], x[: 10**30], e[::-1, 1]
    x[i], x[:, j], x[[0, 2]], x[[]], x[j, i], t[:, [0, 1], [[1], [2]]], t[0, :, i], x[range(2)], x[[p, 0]]
    x[p], t[:, p], t[p, :, i], t[-p, p, p], u[:, i, p], u[:, p, :, j], x[np.int8(1)], x[i.astype("u1") % 3]
    x[m], t[:, m], x[m[:, 0]], x[:, v > 0], x[m] + y[m], x[x > 9], x[[True, False, True]], x[True], x[False], x[s > 0]
""")
def test_reading(source):
    check_source(source)


@table("""
    x[1] = 5; x[:, ::-2] = y[:, :2]; x[-1, 0] = s; x[None, 0] = v[None, None]; x
    k[0] = 2.9; k[1] = x[0] * 3; k[2] = [1, 2, 3, 4]; m[0] = 2; h[...] = 1e9; k, m, h
    x[i] = q; y[j, i] = v; t[0, :, i] = 7; x, y, t
    x[p] = v; t[:, -p] = 3; u[-1, :, p] = s; y[p, p] += 1; w[1:, p] = 0; x, t, u, y, w
    x[m] = 0; t[:, m] = s; y[m[:, 0]] = v; w[1:, w[0] > 0] = 1; x, t, y, w
    x[x > 0] = x[x > 0] * 2; e[e > 0] = 1; x, e
    x[m] = y[m]; y[m] *= 2; t[0][m] += 1; x, y, t
    x[i] += 1; np.add.at(y, i, q); np.maximum.at(t, (0, j, i), 0.5); x, y, t
    np.subtract.at(v, 1, 2); np.multiply.at(k, i, 2); v, k
    np.put_along_axis(x, y.argmax(1, keepdims=True), 9, 1); x
""")
def test_writing(source):
    check_source(source)


def random_key(random, shape):
    key, axis = [], 0
    while axis < len(shape) and random.random() < 0.9:
        size = shape[axis]
        bounds = [None if random.random() < 0.4 else int(random.integers(-6, 6)) for _ in range(2)]
        entry, width = [
            (int(random.integers(-size, size)), 1),
            (slice(*bounds, [None, 2, -1][random.integers(3)]), 1),
            (slice(None), 1),
            (None, 0),
            (..., int(random.integers(len(shape) - axis + 1))),
            (random.integers(-size, size, [(), (2,), (1,), (3, 1)][random.integers(4)]), 1),
            (random.integers(-size, size, 2), 1),
            (random.random(shape[axis : axis + 2]) < 0.3, 2),
            (np.arange(size) < 2, 1),
            (np.array(True), 0),
        ][random.integers(10)]
        key.append(entry)
        axis += width
    return key


@pytest.mark.parametrize("seed", range(8))
def test_random_keys(seed):
    random, u = np.random.default_rng(seed), ARRAYS["u"]
    for _ in range(40):
        key = random_key(random, u.shape)
        try:
            update = random.normal(size=np.shape(u[tuple(key)]))
        except IndexError:
            with pytest.raises(BoundsError):
                interpreted(lambda x, key=key: x[tuple(key)], u)
            continue
        # Masks stay constant here, so that the update has the size that they select.
        places = [k for k, entry in enumerate(key) if isinstance(entry, np.ndarray) and entry.dtype != bool]

        def use(x, update, *arrays, key=key, places=places):
            traced = dict(zip(places, arrays, strict=True))
            index = tuple(traced.get(k, entry) for k, entry in enumerate(key))
            read, written, filled, added = x[index], x.copy(), x.copy(), x.copy()
            written[index], filled[index] = update, 1
            np.add.at(added, index, update)
            return read, written, filled, added

        check(use, u, update, *(key[k] for k in places), runner=interpreted, label=str(key))


@table("""
    x[3]
    x[0, -5]
    x[0, 0, 0]
    x[..., ...]
    x[[0, 3]]
    x[i + 1]
    x[p - 5]
    x[j, i[:3] + 9]
    x[i, i[:3]]
    e[p]
    x[1.0]
    x[v]
    x["name"]
    x[m.T]
    x[3] = 0; x
    x[i - 3] = 0; x
    x[:, p + 3] = 0; x
    x[p - 5] = 0; x
    x[3, p] = 0; x
    np.take(x, i * 9)
""")
def test_a_bad_index(source):
    with pytest.raises(BoundsError):
        run_source(source)


def test_a_traced_slice_bound_asks_for_its_value():
    with pytest.raises(ValueNeededError):
        trace_source("x[p:]")
