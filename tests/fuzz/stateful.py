"""Random programs that keep state: classes, globals, closures, aliases, draws and prints, with edits between calls.

All arrays hold small whole numbers, so that no rounding can send the two runs down different branches.
"""

import random
import textwrap

from tests.fuzz.grammar import Grammar

_MODULE = """
import copy, dataclasses, math, random
from collections import defaultdict, deque

import numpy as np
import scipy.ndimage

G, RATE, TOTAL, LOG = np.arange({n}.0), 2, 0, []


def whole(size, seed):
    return np.random.default_rng(seed).integers(-3, 4, size).astype(float)


def helper(v, by=1):
    global TOTAL
    TOTAL += by
    return (v * RATE + G) % 5


def multiples(v, count):
    for k in range(count):
        yield v * k


@dataclasses.dataclass
class Pair:
    first: object
    second: object = None

    def __add__(self, other):
        return Pair(self.first + other.first, RATE)


class Slots:
    __slots__ = ("count", "v")


class Base:
    gain, calls = 1, 0

    def apply(self, v):
        Base.calls += 1
        return v * self.gain

    @property
    def doubled(self):
        return self.w * 2

    @doubled.setter
    def doubled(self, v):
        self.w = v // 2


def program(jit):
    global G, RATE
    cell, count = whole({n}, 1), 0

    def bump(v):
        nonlocal count, cell
        count += 1
        cell = (cell + v) % 3
        return cell

    class Model(Base):
        def __init__(self, size, seed):
            self.rng, self.old = np.random.default_rng(seed), np.random.RandomState(seed)
            self.t, self.scale, self.history, self.seen = 0, 1.0, [], set()
            self.groups, self.extra, self.slots = defaultdict(list), {{}}, Slots()
            self.slots.count = 0
            self.resize(size, seed)

        def resize(self, size, seed):
            self.flat, self.w, self.slots.v = whole(2 * size, seed), whole(size, seed + 1), whole(size, seed + 2)
            self.head, self.odd, self.m = self.flat[:size], self.flat[1::2], whole((size, size), seed)
            self.table, self.items = {{"a": whole(size, 4), "b": self.w}}, [whole(size, 5), whole(size, 6)]
            self.recent, self.grown, self.lazy = deque([self.w], maxlen=2), np.zeros(0), None
            vars(self).pop("late", None)

        def apply(self, v):
            return super().apply(v) + 1

        @jit
        def step(self, x, y, ids, n, flag=False, *, mode="add"):
            nonlocal count, cell
            global G, TOTAL
            a, b, s = x + 1, y, x.sum()
{body}

    size, model, other = {n}, Model({n}, 0), Model({n}, 1)
    x, y, ids, n, flag, mode = whole(size, 2), whole(size, 3), np.arange(size)[::-1].copy(), 1, False, "add"
{calls}
"""

_RULES = {
    # Arrays that can be updated in place, and names that can be bound to one
    "P": """x; y; a; b; self.w; self.head; self.odd; G; cell; self.table["a"]; self.table["b"]; self.items[0]
        self.items[-1]; self.slots.v; self.m[1]; self.m[:, 0]; self.recent[-1]; self.m.T[<K>]; self.flat[: len(x)]""",
    "T": """a; b; a; b; self.w; self.table["a"]; self.items[0]; self.slots.v; self.doubled; self.lazy; self.odd""",
    # Vectors
    "V": """<P>; <P>; <P>; <P>[::-1]; (<V> + <V>); (<V> - <S>); (<V> * <N>); (<V> * <V> % 7); (<V> @ self.m % 5)
        np.maximum(<V>, <N>); np.where(<V> > <S>, <V>, <N>); <V>[ids]; np.arange(9.0)[ids]; np.asarray(<V>)
        np.array([<S>] * len(x), float); np.r_[<V>[1:], <S>]; helper(<V>); helper(<V>, by=<N>); self.apply(<V>)
        bump(<V>); self.doubled
        sum(multiples(<V>, 2)); (lambda v: v - count)(<V>); (Pair(<V>) + Pair(<V>)).first; np.eye(len(x)).dot(<V>)
        np.stack([v + RATE for v in self.items]).sum(0); np.full(x.shape, <N>, float); np.cumsum(<V>); <V>.copy()
        (<V> if <C> else <V>); self.rng.integers(0, 4, len(x)) * 1.0; np.random.randint(0, 3, x.shape) * 1.0
        self.old.permutation(len(x)) * 1.0; self.rng.binomial(3, (<V> > 0) * 0.5) * 1.0; self.rng.permutation(<V>)
        scipy.ndimage.maximum_filter1d(<V>, 2); np.polyval([1, 2], <V>); copy.deepcopy(self.table)["b"]
        getattr(self, "late", <V>); np.max(self.recent, axis=0); (<V> * self.scale); np.ones(len(x))""",
    # Scalars that arrays give
    "S": """s; <V>.sum(); <V>[<K>]; <V>.max(); float(<V>[0]); int(<V>.min()); <V>[-1].item(); np.float32(<V>[1])
        min(2, <S>); len(<V>[ids > 0]); np.mean(self.history[-2:] or [0]) * 2
        max(<V>[0], <V>[1]); math.fabs(<V>[0]); <N>; <V>[n % 3]; np.float64(sum(self.history)); self.grown.sum()""",
    "K": "0; 1; 2; -1; self.t % 3",
    # Python's integers
    "N": """n; 2; 0; self.t % 4; RATE; count % 3; TOTAL % 2; len(x); len(self.history) % 3; self.gain; (<N> + <N>)
        int(flag); self.slots.count % 2; random.randint(0, 2); int(self.old.randint(3)); min(<N>, 2); len(mode)""",
    "C": """flag; flag is True; not flag; mode == "add"; self.t % 2 == 0; <N> > 1; <S> > 0; self.rng.random() < 0.5
        hasattr(self, "late"); self.lazy is None; x is y; <P> is <P>; isinstance(<S>, float); np.isscalar(<S>)
        "k" in self.extra; (<V> > 1).any(); <C> and <C>; len(x) > 4; bool(self.history)""",
    # Statements. Only `ufunc.at` ignores that an array is read-only, so a plain write comes before it.
    "X": """<T> = <V> % 5; <T> = <V> % 5; <T> = <P>; a = <P>[::-1]; s = <S>; <P> += <V> % 3; <P> %= 4; <P>[:] = <V> % 5
        <P>[<K>] = <S> % 5; <P>[1:] += <P>[:-1] % 2; <P>[ids] = <V> % 5; np.remainder(<V>, 3, out=<P>); <P>.fill(<N>)
        v = <P>|v[:0] = 0|np.add.at(v, ids, 1)
        self.m += np.outer(<V>, <V>) % 2; self.rng.shuffle(<P>); a, b = b, a
        a = np.zeros(len(x))|a[<K>] = <S> % 5|a += <V> % 3
        b = np.ones((2, len(x)))|a = b[0]|b[:, 1] = <S> % 3|b = b[1]
        self.t += 1; self.t += 1; self.slots.count += <N>; count += 1; TOTAL += 1; Model.gain = <N> % 3
        self.history.append(float(int(<S>) % 5)); LOG.append((<V>, <N>)); self.recent.append(<V> % 5)
        self.seen.add(<N> % 3)
        self.groups[mode].append(<S>); self.extra["k"] = <V>; self.extra.pop("k", None); self.extra[<N> % 2] = <S>
        self.late = <V> % 5; self.grown = np.concatenate([self.grown, <V>[:1] % 3]); self.items.reverse()
        self.view = <P>[1:]; self.pair = Pair(<V>, <S>); self.scale = -self.scale; self.items = [<V> % 5, <P>]
        print("at", <N>, <V> + 0.0 == 1); s, k = <S>, <N>|print(f"{s + 0.0:.1f} {mode} {k:3d}"); self.text = "%d" % <S>
        if <C>:|><X>; if <C>:|><X>|else:|><X>; for _ in range(<N> % 3):|><X>; for v in self.items:|>v += 1|>v %= 5
        if <C>:|>return <R>; if <C> and <C>:|>raise ValueError("stop", <S>); <X>|<X>
        try:|>a = <V>[ids + <N> % 2]|except IndexError:|><X>""",
    # Results
    "R": """None; <V>; <P>; <S>; <N>; <C>; (<R>, <R>); [<R>, a, b]; {"r": <R>}; Pair(<R>, <R>); <P>[1:]; self
        self.m.T; (a, a[:2]); self.items; <V>.tolist(); f"{n + count}" + mode""",
    # What the caller does between calls
    "E": """x = whole(size, <D>); y = x; y = x[::-1]; y = whole(2 * size, <D>)[::2]; x = model.w; x = model.head
        y = model.m[1]; x[0] = <D>; model.w[1] = <D>; model.w = whole(size, <D>); G[2] += 1; G = whole(size, <D>)
        RATE = <D>; Base.gain = <D>; model.gain = <D>; cell = whole(size, <D>); cell[0] = <D>; count = <D>; n = <D>
        n += 1; flag = not flag; mode = "other"; model, other = other, model; other.w = model.w; model.t = <D>
        model.scale = <D>.0; model.history.clear(); model.table["a"] = x; model.items.append(y); np.random.seed(<D>)
        model.rng = np.random.default_rng(<D>); model.rng.random(); ids = (ids + 1) % size; ids[0] = size * (<D> == 0)
        model.m = np.asfortranarray(model.m); y = y.copy()|y.flags.writeable = False; x = x.astype(np.float32)
        <Z>; <Z>; pass""",
    "Z": """size += 1|model.resize(size, 2)|other.resize(size, 3)|ids = np.arange(size)
        |x, y, G, cell = (whole(size, k) for k in range(4))""".replace("\n        ", ""),
    "D": "0; 1; 2; 3; 4",
}
_GRAMMAR = Grammar(_RULES, terms="VSNCK", last="PKD")


class Stateful:
    """The source of a module whose generator `program(jit)` yields after each call."""

    def __init__(self, seed):
        self._draws = random.Random(f"stateful {seed}")
        body = [*(self._expanded("X") for _ in range(self._draws.randint(1, 7))), f"return {self._expanded('R')}"]
        calls = []
        for _ in range(self._draws.randint(4, 8)):
            calls += [self._expanded("E") for _ in range(self._draws.randint(0, 3))]
            calls += ["yield outcome(model.step, x, y, ids, n, flag, mode=mode), G, RATE, TOTAL, LOG, Base, Model"]
        self.source = _MODULE.format(
            n=self._draws.choice([3, 4]),
            body=textwrap.indent("\n".join(body), " " * 12),
            calls=textwrap.indent("\n".join(calls), " " * 4),
        )

    def _expanded(self, name):
        return _GRAMMAR.expanded(self._draws, name)
