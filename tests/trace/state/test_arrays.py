"""Arrays that outlive a call are read and updated in place, and alias as they do in NumPy."""

import types

import numpy as np
import pytest

import ge
from tests.trace.state.twins import check, outcome, ramp, twins, twins_or_refused


def _double_then_add(x, y):
    x *= 2
    return x + y


PAIRS = {
    "apart": lambda a: (a[0].copy(), a[1].copy()),
    "one array": lambda a: (a, a),
    "equal views": lambda a: (a[0], a[0]),
    "rows": lambda a: (a[0], a[1]),
    "shifted": lambda a: (a.ravel()[:3], a.ravel()[1:4]),
    "row and column": lambda a: (a[0], a[:, 0]),
    "reversed": lambda a: (a[0], a[0, ::-1]),
    "transposed": lambda a: (a, a.T),
}


@pytest.mark.parametrize("options", [{}, {"donate_argnums": 0}], ids=["plain", "donated"])
def test_arguments_that_sometimes_overlap(options):
    def program(jit):
        f, a = jit(_double_then_add, **options), ramp(3, 3)
        for pair in PAIRS.values():
            yield f(*pair(a)), a

    check(program)


@twins
def test_an_argument_that_is_sometimes_the_captured_array(jit):
    w = ramp()
    f = jit(lambda x: _double_then_add(x, w))
    for x in (ramp(), w, w[:], ramp()):
        yield f(x)


@twins
def test_updates_reach_arrays_of_any_layout(jit):
    @jit
    def f(u):
        u[1:, 0] += u[:-1, 1]

    for u in (ramp(3, 3), ramp(3, 3).T, ramp(6, 6)[::2, ::2], ramp(3, 3)):
        yield f(u)


@twins_or_refused
def test_an_update_through_a_reshape_that_may_have_copied(jit):
    f = jit(lambda u: u.reshape(-1).fill(9))
    for u in (ramp(3, 3), ramp(3, 3).T):
        yield f(u), u


@twins
def test_returned_views_are_views(jit):
    state = types.SimpleNamespace(w=ramp(3, 3))

    @jit
    def f(x):
        y = x * 2
        state.row = state.w[1]
        return x, x[1:], x.T, x.reshape(-1), np.asarray(x), x.astype(float, copy=False), x.copy(), y, y, y[0], state.w

    for x in (ramp(3, 3), ramp(3, 3)):
        yield f(x)


@twins
def test_ravel_is_a_view_or_a_copy_as_the_layout_has_it(jit):
    f = jit(lambda x: (x.ravel(), np.ascontiguousarray(x)))
    for x in (ramp(3, 3), ramp(3, 3).T, ramp(3, 3)):
        yield f(x), x


@twins
def test_rows_from_a_loop_are_views(jit):
    @jit
    def f(x):
        for row in x:
            row += 1
        first, _ = x
        return first, list(x)

    x = ramp(2, 3)
    yield f(x)


@twins
def test_views_of_one_flat_buffer_of_parameters(jit):
    flat = ramp(9)
    model = types.SimpleNamespace(w=flat[:6].reshape(2, 3), b=flat[6:])

    @jit
    def step(x):
        flat[:] -= 0.1
        model.b *= 2
        return x * model.w + model.b

    for _ in range(3):
        yield step(ramp())


@twins(compilations=1)
def test_swapped_buffers(jit):
    state = types.SimpleNamespace(old=ramp(), new=np.zeros(3))

    @jit
    def step():
        np.add(state.old, 1, out=state.new)
        state.old, state.new = state.new, state.old
        return state.old

    for _ in range(4):
        yield step()


@twins
def test_a_stored_argument_is_the_callers_array(jit):
    state = types.SimpleNamespace(last=ramp())

    @jit
    def step(x):
        change = x - state.last
        state.last = x
        return change

    x = ramp()
    for _ in range(3):
        yield step(x)
        x += 1


@twins
def test_a_read_only_view_of_memory_that_changes(jit):
    w = ramp()
    view = np.broadcast_to(w, (2, 3))
    f = jit(lambda x: x + view)
    yield f(ramp())
    w += 1
    yield f(ramp())


@twins
def test_an_array_that_is_locked_between_edits(jit):
    w = ramp()
    f = jit(lambda x: x + w)
    for _ in range(3):
        w.flags.writeable = True
        w += 1
        yield f(ramp())
        w.flags.writeable = False
        yield f(ramp())


@twins
def test_an_update_of_a_read_only_argument_raises(jit):
    f, x = jit(_double_then_add), ramp()
    yield f(x, ramp())
    x.flags.writeable = False
    with pytest.raises((ValueError, ge.GEError), match="read-only"):
        f(x, ramp())
    yield x


@twins
def test_a_captured_array_changes_its_dtype_and_shape(jit):
    f = jit(lambda: w * 2)
    for w in (ramp(), ramp().astype(np.float32), np.arange(3), ramp(2, 3), np.array(2.0), np.float32(2), 2.0):  # noqa: B007
        yield f()


@twins
def test_scalars_and_arrays_of_no_axes(jit):
    @jit
    def f(x, total):
        total += x.sum()
        return x.sum(), x[0], x[0, ...], x.argmax(), x.any(), np.array(x[0]), x @ x, total

    for total in (np.array(1.0), np.float64(1), 1.0):
        yield f(ramp(), total)


@twins
def test_captured_masks_indices_and_labels(jit):
    mask, order, names = np.array([True, False, True]), np.array([2, 0]), np.array(["a", "b"])
    f = jit(lambda x: (x[mask], x[order], str(names[0])))
    yield f(ramp())
    mask[1], order[0], names[0] = True, 1, "c"
    yield f(ramp())


@twins
def test_what_was_done_before_an_error_stays_done(jit):
    log = []

    @jit
    def f(x, y):
        x += 1
        log.append("before")
        print("before")
        x += y
        log.append("after")

    x = ramp()
    for y in (ramp(), ramp(4), ramp(4), ramp()):
        yield outcome(f, x, y)


@twins
def test_what_was_done_before_a_bad_index_stays_done(jit):
    state = types.SimpleNamespace(calls=0)

    @jit
    def f(x, ids):
        state.calls += 1
        x += 1
        return x[ids]

    x = ramp()
    for ids in ([0, 1], [0, 7], [0, 1]):
        yield outcome(f, x, np.array(ids))


@twins_or_refused
def test_flags_of_an_argument(jit):
    f = jit(lambda x: x * 2 if x.flags.c_contiguous else x + 1)
    for x in (ramp(), ramp(6)[::2]):
        yield f(x)


@twins_or_refused
def test_ravel_in_memory_order(jit):
    f = jit(lambda x: x.ravel("K") * 2)
    for x in (ramp(3, 3), ramp(3, 3).T):
        yield f(x)


@twins
def test_a_view_that_was_given_as_out_is_still_returned_as_a_view(jit):
    @jit
    def f(m, x):
        column = m.T[2]
        np.remainder(x, 2, out=column)
        return column

    m = ramp(3, 3)
    yield f(m, ramp(3)), m
