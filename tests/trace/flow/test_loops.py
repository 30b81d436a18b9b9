"""Python's loops and branches on traced values, against the undecorated function."""

import types

import numpy as np
import pytest

import ge
from tests.trace.flow.staging import staged
from tests.trace.state.twins import assert_refused, outcome, ramp, twins


def noise(*shape, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, shape)


@staged
def test_every_kind_of_sequence(jit):
    @jit
    def f(x, m):
        total = 0.0
        for i in range(len(x) - 1, 2, -3):
            total = total * 0.5 + x[i] * i
        for value in reversed(x):
            total = total * 0.5 + value
        for k, (value, row) in enumerate(zip(x, m, strict=True), 2):
            row *= value + k
        return total, i, k

    for seed in range(2):
        yield f(noise(30, seed=seed), m := noise(30, 4)), m


@staged
def test_jumps_and_else(jit):
    @jit
    def search(x, wanted):
        skipped = 0
        for i in range(len(x)):
            if x[i] < -0.5 or not x[i] < 0.99:
                skipped += 1
                continue
            if x[i] > wanted[0] and i % 2:
                break
            if skipped > wanted[1]:
                return -2, skipped
        else:
            return -1, skipped
        return i, skipped

    for wanted in ([0.5, 99], [2, 99], [2, 3], [-9, 0]):
        yield search(noise(50), np.float64(wanted))


@staged
def test_while_with_a_helper_that_returns_early(jit):
    def step(n):
        if n % 2 == 0:
            return n // 2
        return 3 * n + 1

    @jit
    def collatz(starts, lengths):
        for k, n in enumerate(starts):
            while n != 1:
                n = step(n)
                lengths[k] += 1

    collatz(np.arange(1, 200), lengths := np.zeros(199, int))
    yield lengths


@staged
def test_triangular_slices(jit):
    @jit
    def factor(a):
        for i in range(len(a)):
            for j in range(i):
                a[i, j] = (a[i, j] - a[i, :j] @ a[:j, j]) / a[j, j]
            for j in range(i, len(a)):
                a[i, j] -= a[i, :i] @ a[:i, j]

    factor(a := noise(20, 20) + 9 * np.eye(20))
    yield a


@staged
def test_slices_whose_bounds_are_data(jit):
    @jit
    def product(starts, columns, values, x):
        y = np.empty(len(starts) - 1)
        for i in range(len(y)):
            y[i] = values[starts[i] : starts[i + 1]] @ x[columns[starts[i] : starts[i + 1]]]
        return y

    for seed in range(2):
        rng = np.random.default_rng(seed)
        yield product(np.sort(rng.integers(0, 90, 41, np.uint32)), rng.integers(0, 9, 80), noise(80), noise(9))


@staged
def test_sizes_that_depend_on_data(jit):
    @jit
    def f(x, radius):
        means, sizes = np.zeros(20), 0
        for i in range(20):
            ring = x[(i / 20 <= radius) & (radius < (i + 1) / 20)]
            means[i], sizes = ring.mean() + np.sort(ring)[0], sizes + len(ring) * i
        return means, sizes

    yield f(noise(500), abs(noise(500, seed=1)))


@staged
def test_overlapping_updates_keep_their_meaning(jit):
    @jit
    def f(a, m):
        for i in range(12):
            a[1:] += a[:-1] / 4
            a[:i] = a[:i][::-1]
            m[:] = m.T * 0.5 + a[i]
            m[i], m[-i] = m[-i], m[i]

    f(a := noise(40), m := noise(12, 12))
    yield a, m


@staged(compilations=4)
def test_two_buffers_that_trade_places_for_any_number_of_steps(jit):
    @jit
    def diffuse(u, steps):
        new = u.copy()
        for _ in range(steps):
            new[1:-1] = (u[2:] + u[:-2]) / 2
            u, new = new, u
        return u

    for steps in (20, 21, 23, 30, 31, 50_000, 50_001):
        given = noise(30)
        yield diffuse(given, steps), given


@staged(compilations=2)
def test_a_history_of_any_length(jit):
    state = types.SimpleNamespace(losses=[], steps=0)

    @jit
    def descend(w):
        path = [w.copy()]
        while (loss := (w**2).sum()) > 1e-3:
            w = w * 0.999
            state.losses.append(float(loss))
            state.steps += 1
            path.append(w)
        return np.array(path)[-3:], len(path)

    for scale in (0.03, 0, 1):  # the last outgrows the room that was planned
        yield descend(ramp() * scale)


@staged
def test_prints_and_draws_keep_their_order(jit):
    rng = np.random.default_rng(0)

    @jit
    def walk(x):
        for step in range(30):
            x = x + rng.normal(size=3)
            if x[0] > 0:
                x = x - rng.random()
                print(f"step {step}: {x[0]:.3f}")
        return x

    for _ in range(2):
        yield walk(np.zeros(3))


@staged
def test_a_type_that_settles_is_peeled(jit):
    @jit
    def f(rows):
        total, best = 0, None
        for row in rows:
            total = total + row
            if best is None or row.sum() > best:
                best = row.sum()
        return total, best

    yield f(noise(30, 3).astype(np.float32))


@staged
def test_errors_come_after_what_was_done_before(jit):
    @jit
    def f(x, places):
        for i in range(len(places)):
            x[places[i]] += 1
            assert x[0] < 9, "too many"
            if x[1] > 5:
                raise ValueError(i)

    for places in (np.arange(20) % 4, np.arange(20), np.zeros(20, int), np.ones(20, int)):
        yield outcome(f, x := np.zeros(4), places), x


def test_an_index_out_of_range_is_an_index_error_at_its_line():
    @ge.jit
    def shift(x):
        for i in range(len(x)):
            x[i] = x[i + 1]  # refused

    with pytest.raises(IndexError, match="index 50 is out of bounds") as caught:
        shift(x := np.arange(50.0))
    assert caught.value.source.line == shift.__wrapped__.__code__.co_firstlineno + 3
    np.testing.assert_array_equal(x, np.minimum(np.arange(1, 51), 49))


def test_a_shape_that_never_settles_is_refused_by_name():
    def grow(x):
        seen = x[:1]
        while seen.sum() < 1e6:  # refused
            seen = np.append(seen, x[0])
        return seen

    assert_refused("seen", ge.jit(grow), ramp())


def test_a_loop_over_data_that_cannot_be_staged_says_why():
    def grow(x, counts):
        for _ in range(counts[0]):  # refused
            x = np.append(x, 1)
        return x

    assert_refused("cannot be compiled as one: x ", ge.jit(grow), ramp(), np.full(100, 20))


def test_so_does_one_over_what_a_mask_leaves():
    def by_count(x):
        for _ in range(len(x[x > 1])):  # refused
            x = np.append(x, 1)
        return x

    def by_rows(x):
        for value in reversed(x[: len(x[x > 1])]):  # refused
            x = np.append(x, value)
        return x

    for grow in (by_count, by_rows):
        assert_refused("cannot be compiled as one: x ", ge.jit(grow), ramp())


def test_a_refusal_names_the_loop_or_the_branch_that_is_its_cause():
    def grow(x):
        for _ in range(20):  # refused
            x = np.append(x, 1)
            if x.sum() > 90:
                break
        return x

    def clear(x):
        rest, total = x + 1, 0.0
        for i, value in enumerate(rest):
            for other in x[:i]:
                if other > 1:  # refused
                    rest = rest * 2
            rest[i:], total = 0, total + value
        return total

    x = np.arange(10.0)
    assert_refused("the loop at .* x changes", ge.jit(grow).compile, x)
    assert_refused("the branch at .* is updated in place", ge.jit(clear).compile, x)


@pytest.mark.parametrize(("power", "is_staged"), [(5, False), (255, False), (256, True)])
def test_a_while_loop_that_constants_end_soon_is_unrolled(power, is_staged):
    def raised(x):
        result, n = np.ones_like(x), power
        while n > 0:
            if n % 2:
                result = result * x
            x, n = x * x, n // 2
        return result

    x = np.linspace(0.99, 1.01, 7)
    np.testing.assert_allclose(ge.jit(raised)(x), x**power)
    assert ("ForRange" in str(ge.jit(raised).compile(x).graph)) == is_staged


@twins
def test_a_loop_that_picks_python_objects_is_unrolled(jit):
    layers = [lambda x, k=k: x * k + 1 for k in range(12)]

    @jit
    def f(x):
        for k in range(len(layers)):
            x = layers[k](x)
        return x

    yield f(ramp())


@staged
def test_a_masked_update(jit):
    @jit
    def f(r, scale):
        r[r > 0] = r[r > 0] ** -1.5 * scale[r > 0]
        r[r < 0] += 1

    f(r := noise(9, 9), noise(9, 9, seed=1))
    yield r


def test_a_masked_update_is_one_kernel_with_no_size_to_wait_for():
    def f(r):
        r = r.copy()
        r[r > 0] = r[r > 0] ** -1.5
        return r

    assert ge.jit(f).compile(noise(50, 50)).report()["host_kernels"] == 1


def smooth(x, steps):
    x = x.copy()
    for _ in range(steps):
        for i in range(1, len(x) - 1):
            if x[i] > x[i - 1]:
                x[i] = (x[i - 1] + x[i + 1]) / 2
    return x


def test_the_graph_does_not_grow_with_the_number_of_steps():
    traced = ge.jit(smooth, static_argnums=1).trace
    short, long = (str(traced(noise(size), steps)) for size, steps in ((30, 20), (30_000, 2_000_000)))
    assert "ForRange" in short and len(short.splitlines()) == len(long.splitlines())


def test_a_staged_loop_is_saved_reported_and_estimated(tmp_path):
    few, many = (ge.jit(smooth, static_argnums=1).compile(noise(30), steps) for steps in (20, 200))
    many.save(tmp_path / "smooth.om")
    np.testing.assert_array_equal(ge.load(tmp_path / "smooth.om").run([noise(30)])[0], smooth(noise(30), 200))
    assert any(task.name.startswith("ForRange") for task in many.program.tasks)
    assert many.report()["estimated_us"] > 5 * few.report()["estimated_us"]


@staged
def test_a_loop_that_draws_runs_once_however_often_it_is_rewritten(jit):
    rng = np.random.default_rng(0)

    def f(x):
        ones, total = np.ones(len(x)), 0.0
        for i in range(20):
            total += ones @ (x + i) * rng.integers(5)
        return total

    yield jit(f, dynamic={"x": {0: "n"}})(ramp())


@pytest.mark.parametrize("mode", ["force_fp16", "allow_mix_precision", "cube_fp16in_fp32out"])
def test_a_precision_mode_reaches_into_a_staged_loop(mode):
    def f(x, w):
        for i in range(20):
            x = np.tanh(x @ w) + x[i % 3] / 8
        return x

    x, w = noise(3, 8).astype(np.float32), noise(8, 8).astype(np.float32) / 4
    error = abs(ge.jit(f, precision_mode=mode)(x + 1, w + np.eye(8, dtype=np.float32)) - f(x + 1, w + np.eye(8))).max()
    assert 1e-6 < error < 0.05


@twins
def test_an_argument_that_is_only_written(jit):
    @jit
    def f(out, x, places):
        out[:] = x[places] * 2 + x[::-1]

    for places in (np.arange(9), np.arange(9) + 1):
        for out in (np.zeros(9), np.zeros(18)[::2]):
            yield outcome(f, out, ramp(9), places), out
    yield f(x := ramp(9), x, np.arange(9)), x


@twins
def test_a_write_to_state_that_is_read_only(jit):
    state = types.SimpleNamespace(w=ramp(), calls=0)
    state.w.flags.writeable = False

    @jit
    def f(x):
        state.calls += 1
        state.w[0] = x[0]

    yield outcome(f, ramp())


@pytest.mark.parametrize("start", [0, 1])
def test_a_test_that_is_plain_within_the_loop_but_traced_outside_it(start):
    def f(place):
        table, steps = np.full(5, start), 0
        while steps < 11 and table[place]:
            steps += 1
        return steps

    assert ge.jit(f)(0) == f(0)


@twins
def test_a_history_holds_the_callers_own_arrays(jit):
    @jit
    def f(x, m):
        path, rows = [], []
        for _ in range(20):
            path.append(x)
            x = x / 2
        for row in m:
            rows.append(row)
        return path, rows

    yield (found := f(x := ramp(), m := ramp(12, 2)))
    x[0] = m[3, 0] = -1
    yield found


@twins
def test_a_read_only_target_is_reported_before_a_bad_index(jit):
    @jit
    def f(x, places):
        x[places] = 1

    (x := ramp()).flags.writeable = False
    yield outcome(f, x, np.array([7]))


@twins(compilations=None)
def test_an_append_whose_branch_is_known_only_in_the_first_step(jit):
    @jit
    def f(x):
        log, j = [], 0
        for _ in range(12):
            if j <= 4:
                for j, value in enumerate(x):
                    log.append(value + j)
        return log

    yield f(noise(20))


@twins(compilations=None)
def test_a_returned_history_of_views_shares_their_memory(jit):
    @jit
    def f(x):
        a, log = x + 1, []
        for _ in range(12):
            log.append(a[::-1])
        return a, log

    yield f(noise(3))


@staged
def test_an_array_that_only_some_paths_have_set_is_not_used_by_joining_them(jit):
    @jit
    def f(x, y):
        for _ in x:
            for j in range(len(y)):
                if y[j] > 0:
                    break
            else:
                v = x[::-1]
                v[1:] = v[:-1]
            v = y.copy()
        return x.sum()

    yield f(noise(19), abs(noise(19)))


@twins(compilations=None)
def test_what_follows_a_long_search_that_may_return_need_not_be_staged(jit):
    @jit
    def f(x, out):
        scaled = x * 2
        for i, v in enumerate(x):
            if v > 5:
                return i, scaled
        out.append(x[-1])
        return -1, scaled

    x, out = noise(200), []
    for peak in (0, 9, 0):
        x[150] = peak
        yield f(x, out), out


@twins
def test_a_captured_array_may_be_updated_after_a_test_of_it_that_cannot_be_staged(jit):
    first, second, log = np.ones(3), np.ones(3), []

    @jit
    def f(x):
        if first.max() < 3:
            log.append(1)
            first[:] = first + x.max()
        if second.max() < 2:
            log.append(2)
            second[0] = 5

    for _ in range(3):
        yield f(np.ones(3)), first, second, log


@staged
def test_a_loop_of_unknown_length_that_only_checks_a_number(jit):
    @jit
    def f(x, m, k):
        j = 0
        for _ in range(k[0], k[2]):
            for j in range(j + 1, len(x)):  # noqa: B020
                for _ in range(j):
                    if m[-1, len(x) - 1 - j] > 1:
                        x = x[:]
        return x + j

    yield f(ramp(9), ramp(9, 9), np.arange(9))


@staged(compilations=2)
def test_a_while_loop_whose_test_reads_a_list_that_starts_empty(jit):
    @jit
    def f(x, outer):
        own = []
        while not own or own[-1] > 1e-6:
            x = x * 0.9
            own.append(x.max())
        while len(outer) < 2 or outer[-1] < 100:
            x = x * 1.5
            outer.append(x.max())
        return x, own

    for size in (3.0, 1e-9):
        yield f(ramp() * size, history := []), history


@staged(compilations=2)
def test_a_loop_of_unknown_length_that_always_leaves_in_its_first_step(jit):
    @jit
    def f(x, k, returns):
        i = -1
        for i in range(k[0]):
            x = x + i + 1
            if returns:
                return x, i
            break
        return x * 2, i

    for returns in (True, False):
        for count in (3, 0):
            yield f(ramp(), np.array([count]), returns)
