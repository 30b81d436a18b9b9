"""Rewritten code means what it meant."""

import numpy as np

from tests.trace.state.twins import outcome, ramp, twins, twins_or_refused


@twins
def test_operands_are_evaluated_once_and_in_order(jit):
    def noted(label, value):
        print(label)
        return value

    @jit
    def f(x):
        noted("array", x)[noted("index", 0)] += noted("value", 1)
        noted("function", print)(noted("first", 1) < noted("second", 0) < noted("never", 2))
        return f"{noted('text', 1.5):{noted('width', 6)}}"

    yield f(ramp())


@twins
def test_an_f_string_shows_each_part_as_it_was(jit):
    @jit
    def f(items):
        return f"{items} loses {items.pop()}"

    yield f([1, 2])


@twins
def test_comprehensions_generators_and_walruses(jit):
    def doubled(rows):
        sent = yield from (row * 2 for row in rows)
        yield sent

    @jit
    def f(x):
        table = {k: (last := np.eye(3)[x.argmax()] * k) for k in range(2)}
        return table, last, list(doubled([x])), {len(row) for row in table.values()}

    yield f(ramp())


@twins
def test_lambdas_on_one_line(jit):
    first, second = jit(lambda x: np.arange(3)[x.argmax()]), jit(lambda x: np.arange(3)[x.argmin()])
    yield first(ramp()), second(ramp())


@twins
def test_match_statements(jit):
    class Scale:
        __match_args__ = ("gain",)

        def __init__(self, gain):
            self.gain = gain

    @jit
    def f(x, how):
        match how:
            case "same" | None:
                return x
            case Scale(gain) | {"gain": gain} | ("scale", gain) | float(gain):
                return x * gain

    for how in ("same", None, Scale(2.0), Scale(3.0), {"gain": 4.0}, ["scale", 5.0], 6.0, 7):
        yield f(ramp(), how)


@twins_or_refused
def test_patterns_within_patterns_see_real_types(jit):
    @jit
    def f(pair):
        match pair:
            case (np.ndarray(), float()):
                return "an array and a float"
            case (_, True):
                return "a flag"

    yield f((ramp(), 1.5)), f((ramp(), True))


@twins
def test_classes_and_imports_within(jit):
    @jit
    def f(x):
        import math
        from collections import namedtuple

        class Base:
            gain: float = math.pi

            def apply(self):
                return x * self.gain

        class Child(Base):
            def apply(self):
                return super().apply() + 1

        return namedtuple("Pair", "a b")(Child().apply(), 1).a

    yield f(ramp())


@twins
def test_locals_and_eval(jit):
    @jit
    def f(x, gain):
        return eval("x * gain + np.ones(3)"), sorted(locals()), "{gain}".format(**locals())

    yield f(ramp(), 2.0), f(ramp(), 3.0)


@twins
def test_errors_of_names_and_operands(jit):
    def unbound(x):
        del x
        return x  # noqa: F821

    for f in (unbound, lambda x: missing, lambda x: x.missing, lambda x: x()):  # noqa: F821
        yield outcome(jit(f), ramp())


@twins
def test_chained_identity_tests(jit):
    f = jit(lambda a, b: (a is b is None, a is b is not None))
    shared = 1.5
    yield f(None, None), f(shared, shared), f(True, True)
