"""Random nests of loops and branches, with early exits, moving slices and updates in place that overlap.

All arrays hold small whole numbers, so that no order of additions can change a result.
"""

import random
import re
import textwrap

from tests.fuzz.grammar import Grammar

_MODULE = """
import numpy as np


def whole(shape, seed):
    return np.random.default_rng(seed).integers(0, 7, shape).astype(float)


TABLE = whole((12, 32, 32), 9)
TABLE.flags.writeable = False


def sign(v, pivot):
    if v > pivot:
        return 1
    elif v == pivot:
        return 0
    return -1


def first_above(values, least):
    for at, v in enumerate(values):
        if v > least:
            return at
    return -1


def smooth(v):
    for at in range(1, len(v)):
        v[at] = (v[at] + v[at - 1]) % 7


class State:
    def __init__(self):
        self.count, self.total, self.log, self.rng = 0, np.float64(0), [], np.random.default_rng(5)


def kernel(x, y, m, k, big, q, state):
    n = len(x)
    i = j = h = c = w = 0
    s, u, best = x[0], y[1], None
    a, b, t, out = x + 1, y * 2 % 7, np.zeros(n), []
    p, r, grid, kept, rows = x + 2, y + 3, m + 1, [x + 4], []
{body}
    return {results}


def alone(x, y, m, k, big, q):
    x, y, m, big = x.copy(), y.copy(), m.copy(), big.copy()
    return kernel(x, y, m, k, big, q, None), x, y, m, big


def arguments(n, seed):
    x, y, k = whole(n, seed), whole(n, seed + 1), np.random.default_rng(seed).integers(0, n, n)
    return x, y, whole((n, n), seed + 2), k, whole({big}, seed), seed % 5


def program(jit):
    run, state = jit(kernel), State()
    for seed, n in enumerate({sizes}):
        given = arguments(n, seed)
        yield outcome(run, *given, state)
"""

_RULES = {
    # Counters, and positions that are always in range
    "J": "i; i; j; j; h",
    "I": "<J>; <J>; <J>; <J>; <J> - 1; n - 1 - <J>; (<J> + <J>) % n; <J> // 2; 0; -1; 2; k[<J>]; c % n; q; -<J>",
    "B": "<J>; <J>; <J> + 1; <J> - 2; k[<J>]; c % n; q; n - <J>; -<J>",  # bounds of slices
    "A": "x; y; t; a; b",
    "P": "<A>; <A>; m[<I>]; m[:, <I>]; <A>[::-1]",
    "E": "<A>[<I>]; <A>[<I>]; m[<I>, <I>]",
    # Scalars of float64, Python's ints, and conditions
    "F": """<E>; <E>; <E>; s; u; <F> + <F>; <F> * <F>; <F> - <N>; <P>[:<B>].sum(); <P> @ <P>; <P>.max()
        <A>[:j] @ m[i, :j]; m[i + 1:, j] @ <A>[i + 1:]; max(<F>, <F>); (<F> if <C> else <F>); abs(<F>)
        <P>[<B>:<B>].sum(); <A>[<A> > <F>].sum(); np.dot(np.flip(x[:i]), y[:i]); <A>[k[<B>:<B>]].sum()
        np.sort(<P>)[1]; big[i * 7:].sum(); (m @ m)[i, j]; <A>[np.nonzero(<A>)].sum()""",
    "N": """<J>; <J>; 1; 3; c; q; int(<E>); <N> + <N>; <J> * <J>; min(<J>, q); sign(<F>, <F>); first_above(<A>, <F>)
        len(<A>[<A> > 3]); (1 if <C> else 2); int(k[<J>]); len(<A>[<B>:])""",
    "C": """<F> > <F>; <F> > 3; <F> == 2; <N> % 2 == 0; <J> < <J>; <J> > 4; <C> and <C>; <C> or <C>; not <C>; q > 2
        1 < <F> <= 4; 0 < <J> < <N>; (<P> > 5).any(); <E>; c % 3; j - 1 >= 0""",
    "V": "<P>; <P> + <F>; <P> * <P>; <P> - <N>; m @ <P>; <P> @ m; np.where(<P> > <F>, <P>, 1); <A>[k]; np.roll(<P>, 1)",
    "S": """<E> = <F> % 7; <E> = <F> % 7; <E> = <F> % 7; v = <P>|v[<I>] += <F>|v %= 7; s = (s + <F>) % 7; s += <E> % 2
        u = <F> % 7; c = (c + <N>) % 50; c += 1; s, u = u, s; x[i], x[j] = x[j], x[i]; m[i, j] = (m[i, j] + <F>) % 7
        t[i] += x[j] * m[i, j] % 3; m[j, i] = <F> % 7; y[j] = <F> % 7; <P>[:] = <V> % 7; t[h] = max(t[h], <F> % 7)
        <P>[1:] += <P>[:-1] % 2; v = <P>|v[1:] = v[:-1]; v = <P>|v[:-1] = (v[1:] + v[:-1]) % 7; <P>[:<B>] = <F> % 7
        m[i, :i] = (m[i, :i] + m[:i, j] * <F>) % 7; <A>[j:] = <A>[:n - j]; x[:i] = (x[:i] + x[:i][::-1]) % 7
        m[1:-1, 1:-1] = (m[2:, 1:-1] + m[1:-1, :-2]) % 7; m[i] = (m[i] + m[j] * m[i, j]) % 7; m[:] = m.T
        v = m[i].copy()|m[i] = m[j]|m[j] = v; v = <E>|<E> = 1|<E> = v; v = <P> > 3|x[v] = (x[v] + y[v] * <F>) % 7
        y[y > 2] += 1|y %= 7; <P>[<B>:<B>] = 3; a = <V> % 7; b = (a + b) % 7; smooth(<P>); np.add.at(t, k, 1)
        big[1:] = (big[:-1] + <F>) % 7; big[i::n] += 1; m[i] = m[i] - m[i].min(); t[k[i]] += 1; t[<B>::2] = <F> % 7
        m[:, j] = (m[:, j - 1] + m[:, j]) % 7; v = <F>|x[i] = v % 7|y[i] = v % 5; w = (w + <F>) % 7; <E> = w""",
    # Statements that only a call can hold, and no model
    "L": """out.append(<F>); out.append(<F>); state.count += 1; state.total += <F> % 3; state.log.append(<N>)
        print(<N>, <F> + 0.0); s = np.float64(state.rng.integers(5)); t[:] = state.rng.integers(0, 5, n)
        u = u + len(out)
        out.append(s)|u = (out[-1] + 1) % 7; best = <F>; if best is None or best < <F>:|>best = <F>
        if <C> and <C>:|>raise ValueError(<N>); assert <F> != 13, "unlucky"; <A>[<J> + 2] = 1
        t[:] = np.polynomial.chebyshev.chebval(<P>, [1, 1]) % 7""",
    # Statements that change which array a name has, which may be refused
    "R": """a, b = b, a; x, y = y, x; a = b; a = m[<I>]; b = x; if <C>:|>a = a + 1; a = a[::-1]
        out.append(a[0])|a = a * 1""",
    # Statements after which only a run can tell which results share memory
    "K": """<G> = <W>; <G> = <W>; <G> = <W>; <G> = (<W> + <V>) % 7; p = r = <V> % 7; p, r = r, p; kept.append(<W>)
        rows.append((<W>, <W>[1::2])); grid = (grid + m) % 7; grid = grid.T; grid = grid[::-1]; p = r = np.ones(n)
        if <C>:|><G> = <W>; v = np.outer(<W>, <P>) % 7|p, r = v[<I>], v[:, <I>]; kept.append(<V> % 7)""",
    # Statements of a loop over small products, which is unrolled if they do not wait for each other
    "Q": """made[h] = <Y> % 7; made[11 - h] += <Y>; total = (total + <Y>) % 7; total += <Y>; made[:, h] = <Y>[:12]
        s = (s + <Y>.sum()) % 7; t[h % n] = <Y>.max() % 7; total = np.maximum(total.T, <Y>)|made[h] = total
        made[k[h % n] % 12] = <Y> + h; stack[h] = <Y> % 7; made[h] = made[h - 1] + <Y> % 7 @ <X>""",
    "Y": "(<X> @ <X>)",
    "X": "stack[h]; stack[h].T; stack[-h]; stack[q]; stack[k[h % n] % 12]; TABLE[h]; TABLE[h, ::-1]; (TABLE[h] + h)",
    "G": "p; r",
    "W": "p; r; p; r; <G>[::-1]; <G>[:]; grid[<I>]; grid[:, <I>]; kept[-1]; (<G> if <C> else <G>)",
    "H": """for <Z> in range(n); for <Z> in range(n); for <Z> in range(n); for <Z> in range(1, n - 1)
        for <Z> in range(<J>); for <Z> in range(<J> + 1, n); for <Z> in range(n - 1, -1, -1); for <Z> in range(0, n, 2)
        for <Z> in reversed(range(<J>, n)); for <Z> in range(k[<J>]); for <Z> in range(k[<J>], k[<J>])
        for <Z> in range(q)
        for <Z>, u in enumerate(<P>); for s, u in zip(<A>, m[<I>]); for <Z> in range(3); for _ in range(q + 9)
        for <Z>, v in enumerate(m):|>s = v[<I>]|>pass; for u in reversed(<A>[:<B>])""",
    "Z": "COUNTER",
}
_GRAMMAR = Grammar(_RULES, terms="IBFNCV", last="JAIE", depth=2)
# Only a run can then tell whether an update through that name reaches the array that the loop reads.
_REBINDS_ITS_SEQUENCE = re.compile(r"^( *)for .*(?:enumerate|zip|reversed)\(([ab])\b.*\n(?:\1 .*\n)*\1 +\2 = ", re.M)


class Loops:
    """The source of a module whose generator `program(jit)` yields after each call of a function with loops."""

    def __init__(self, seed):
        self._draws = draws = random.Random(f"loops {seed}")
        is_large = draws.random() < 0.12  # enough work for several threads
        self._kinds = draws.choice(["S", "S", "S", "SSL", "SSL", "SSSR", "SSSLR", "S" if is_large else "KKS"])
        self._deepest = 2 if is_large or "K" in self._kinds else 3  # the oracle compares each pair of arrays
        self._jumps = draws.choice([0, 0, 0.3])
        self._width, self._room = draws.choice([1, 1, 2, 3]), 8  # statements in a block, and in all before blocks end
        self.may_be_refused, self.stands_alone = not set("RK").isdisjoint(self._kinds), self._kinds == "S"
        size = draws.randint(90, 140) if is_large else draws.randint(9, 10 if self.may_be_refused else 20)
        self.sizes = [size] * 2 + ([size + 1, size + 3] if draws.random() < 0.25 and not is_large else [])
        names = ["s", "u", "c", "w", "i", "j", "a + 0", "b + 0", "t", *["out", "best"] * (not self.stands_alone)]
        names += ["p", "r", "grid", "kept", "rows", "r[2:]"] * ("K" in self._kinds)
        has_products = draws.random() < 0.12
        chosen = [name for name in names if draws.random() < 0.6] + ["made", "total"] * has_products
        self._results = ", ".join(chosen) or "s"
        body = "\n".join([*self._products() * has_products, *(self._loop(0) for _ in range(draws.randint(1, 2)))])
        if _REBINDS_ITS_SEQUENCE.search(body):
            self.may_be_refused, self.stands_alone = True, False
        big = 70_000 if has_products or (draws.random() < 0.1 and not is_large) else 200
        self.source = _MODULE.format(body=_indented(body), results=self._results, sizes=self.sizes, big=big)

    def _text(self, template):
        return _GRAMMAR.filled(self._draws, template)

    def _products(self):
        steps = (self._text(self._draws.choice(["<Q>", "<Q>", "<S>"])) for _ in range(self._draws.randint(0, 2)))
        return [
            "stack, made, total = big[:TABLE.size].reshape(TABLE.shape), np.zeros(TABLE.shape), TABLE[0] + s",
            "for h in range(9):",
            _indented("\n".join([self._text("<Q>"), *steps])),
            "h = 0",
        ]

    def _block(self, depth, branches=0):
        count = self._draws.randint(1, self._width)
        return _indented("\n".join(self._statement(depth, branches) for _ in range(count)))

    def _loop(self, depth):
        draws = self._draws
        if draws.random() < 0.15:
            steps = f"steps{depth}"
            head = f"{steps} = 0\n" + self._text(f"while {steps} < n and <C>:|>{steps} += 1")
        else:
            head = self._text("<H>").replace("COUNTER", "ijh"[depth])
            head = head.removesuffix("\n    pass") if "\n" in head else f"{head}:"
        ending = f"\nelse:\n{_indented(self._text('<S>'))}" if draws.random() < self._jumps else ""
        return f"{head}\n{self._block(depth + 1)}{ending}"

    def _statement(self, depth, branches):
        draws, self._room = self._draws, self._room - 1
        if self._room > 0 and depth < self._deepest and draws.random() < 0.4:
            return self._loop(depth)
        if self._room > 0 and branches < 2 and draws.random() < 0.25:
            other = draws.choice(["", "\nelse:", self._text("|elif <C>:")])
            text = f"{self._text('if <C>:')}\n{self._block(depth, branches + 1)}"
            return f"{text}{other}\n{self._block(depth, branches + 1)}" if other else text
        if draws.random() < self._jumps:
            jump = draws.choice(["break", "break", "continue", "continue", f"return {self._results}"])
            return jump if branches and draws.random() < 0.5 else self._text(f"if <C>:|>{jump}")
        return self._text(f"<{draws.choice(self._kinds)}>")


def _indented(text):
    return textwrap.indent(text, "    ")
