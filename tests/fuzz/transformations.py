"""Random smooth programs with views, updates in place, loops and branches, to be differentiated and batched."""

import random
import textwrap

from tests.fuzz.grammar import Grammar

_MODULE = """
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import ge


def kernel(x, y, m, k):
    n, i, j = len(x), 1, 2
    a, b, t, s = x * 0.5, y.copy(), m * 0.5, x[0] * y[1]
{body}
    return {results}


def arguments(n, seed):
    random = np.random.default_rng(seed)
    return [random.normal(size=n), random.normal(size=n), random.normal(size=(n, n)), random.integers(0, n, n)]
"""

_RULES = {
    # Vectors that can be updated in place, any vectors, matrices and scalars
    "P": "a; a; b; a[::-1]; t[i]; t[:, j]; t.T[0]",
    "V": """x; y; <P>; <P>; m[j]; (<V> + <V>); (<V> - <S>); np.tanh(<V> * <V>); np.sin(<V> * <S>); <V>[k]; <V>[::-1]
        np.tanh(<M> @ <V>); np.cos(<V> @ <M>); <M>.mean(<A>); <M>.max(<A>); np.diagonal(<M>); np.roll(<V>, i)
        np.maximum(<V>, <V> * 0.9 + 0.01); np.where(y > <S>, <V>, <V>); np.sort(<V>); (np.cumsum(<V>) / n)
        np.cumprod(np.tanh(<V>)); np.pad(<V>, 1, "<E>")[2:]; np.concatenate([<V>[2:], <V>[:2]]); np.logaddexp(<V>, <V>)
        np.convolve(<V>, np.tanh(<V>[:3]), "same"); np.repeat(<V>, 2)[1 : n + 1]; np.tile(<V>[::2], 3)[:n]
        np.fft.irfft(np.fft.rfft(<V>) * 1j, n); (np.exp(1j * <V>) * <V>).imag
        np.linalg.solve(np.tanh(<M>) + 2 * n * np.eye(n), <V>); ge.checkpoint(lambda v: np.sin(v) * y)(<V>)
        ge.vmap(lambda row: np.tanh(row @ x))(<M>); ge.grad(lambda v: np.sin(v * v[::-1]).sum())(np.tanh(<V>))""",
    "M": """m; t; t; <M>.T; <M>[::-1]; (<M> + <V>); np.tanh(<M> * <V>[:, None]); np.sin(np.outer(<V>, <V>))
        np.tanh(<M> @ <M> / n); np.tril(<M>); <M>[k]; <M>[:, k]; np.diag(<V>); (np.cumsum(<M>, <A>) / n)
        sliding_window_view(np.pad(<M>, 1), (3, 3)).mean((2, 3)); <M>.reshape(-1)[::-1].reshape(n, n)""",
    "S": """s; s; <V>[i]; <V>[k[j]]; <M>[i, j]; <V>.mean(); <V>.max(); np.tanh(<V> @ <V>); np.tanh(<V>[:i] @ <V>[:i])
        <M>[i:, ::2].sum() / n; np.sin(<S> * <S>); np.sqrt(y[y > 0]).sum() / n; np.median(<V>); 0.7""",
    "C": "<S> > 0.123; x[i] < y[j]; k[i] % 2 == 0; i > j",
    "A": "0; 1",
    "E": "constant; edge; reflect; wrap",
    # Statements, and those that only a loop's body has
    "X": """a = np.tanh(<V>); b = np.sin(<V>); t = np.tanh(<M>); s = np.sin(<S>); <P>[:] = np.tanh(<V>); a, b = b, a
        <P>[i] = np.sin(<S>); <P>[k[i]] += np.sin(<S>); <P>[1:] += 0.1 * np.tanh(<V>[:-1]); <P>[:i] *= np.cos(<S>)
        t[i, j:] = np.tanh(<V>[j:]); <P>[k] = np.tanh(<V>); np.add.at(a, k, np.tanh(<V>) / n); a[y > 0] *= np.cos(<S>)
        t[::2, 1::2] = np.sin(<S>); if <C>:|><X>; if <C>:|><X>|else:|><X>; <X>|<X>""",
    "B": "<X>; <X>; <X>|<X>; if <C>:|>break|<X>; if <C>:|>continue|<X>",
    "L": """<X>; for i in range(n):|><B>; for j in range(n - 1, 0, -1):|><B>; for _ in range(9):|><B>
        for i in range(n):|>for j in range(i):|>><B>; c = abs(s) + 2|while c > 0.51:|>c *= 0.6|><B>
        for i in range(k[0]):|><B>""",
}
_GRAMMAR = Grammar(_RULES, terms="SC", last="PAE")


class Transformations:
    """The source of a module with a `kernel`, and its `arguments` for a size."""

    def __init__(self, seed):
        draws = random.Random(f"transformations {seed}")
        body = "\n".join(_GRAMMAR.expanded(draws, "L", -1) for _ in range(draws.randint(1, 2)))
        results = ", ".join(draws.sample(["a", "b", "t", "s", _GRAMMAR.expanded(draws, "V")], 2))
        self.source = _MODULE.format(body=textwrap.indent(body, "    "), results=results)
        self.size, self.order = draws.choice([4, 9, 10, 19]), draws.choice([1, 1, 1, 2])
        self.mapped = draws.choice([None, (0,), (1, 3), (2,)])
        self.is_nested = draws.random() < 0.25  # whether the derivatives are those of the batched kernel
