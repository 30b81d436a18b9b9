"""Random programs on real and complex matrices that lie in memory in every way, and on their views and parts.

All parts are small whole numbers, and so exact. Only the last step of a result may round.
"""

import random
import textwrap

from tests.fuzz.grammar import Grammar

_MODULE = """
import numpy as np

LAYOUTS = {{
    "C": lambda x: x,
    "F": np.asfortranarray,
    "reversed": lambda x: x[::-1].copy()[::-1],
    "columns": lambda x: np.repeat(x, 2, 1)[:, ::2],
    "rows of the transpose": lambda x: np.repeat(x.T, 3, 0)[1::3].T,
    "corner": lambda x: np.pad(x, 2)[2:-2, 2:-2],
    "broadcast": lambda x: np.broadcast_to(x[0].copy(), x.shape),
    "part": lambda x: (x + 0j).real if x.dtype.kind == "f" else x,
}}


def arguments(n, layouts, seed):
    real, imag = np.random.default_rng(seed).integers(-3, 4, (2, 3, n, n))
    arrays = (a + 1j * b if "complex" in dtype else a for a, b, dtype in zip(real, imag, {dtypes}))
    return [LAYOUTS[layout](x.astype(dtype)) for x, dtype, layout in zip(arrays, {dtypes}, layouts)]


def small(v):
    return v.real % 5 + 1j * (v.imag % 3) if v.dtype.kind == "c" else v % 5


def kernel(z, w, x):
    a, b, n = z + 1, w.copy("K"), len(x)
    ids = np.arange(n)[::-1] // 2
{body}
    return {results}


CALLS = {calls}
"""

_RULES = {
    # Complex matrices that can be updated in place, and real ones
    "P": "z; w; a; a; b; b; a.T; z.T; b[::-1]; w[:, ::-1]",
    "Q": "x; x.T; <P>.real; <P>.imag",
    # Any complex matrix
    "M": """<P>; <P>; <P>; <M>.T; <M>[::-1]; <M>.conj(); (-<M>); (<M> + <M>); (<M> - <R>); small(<M> * <M>); (<M> * <S>)
        small(<M> @ <M>); small(<R> @ <M>); (<R> + 1j * <R>); (<M> + <V>); (<M> - <V>[:, None]); np.roll(<M>, 1, <A>)
        np.where(<C>, <M>, <M>); np.where(<C>, <M>, 1j); <M>[ids]; <M>[:, ids]; small(np.cumsum(<M>, <A>)); np.tril(<M>)
        small(np.outer(<V>, <V>)); <M>.copy("<O>"); np.asfortranarray(<M>); np.ascontiguousarray(<M>); np.sort(<M>, <A>)
        <M>.astype(np.complex64); <R>.astype(complex); np.full_like(<M>, 1 - 2j); np.maximum(<M>, <M>)
        <M>.ravel("<D>").reshape(n, n, order="<D>"); np.concatenate([<M>[:1], <M>[1:]]); np.stack([<M>, <M>]).sum(0)
        np.rint(np.fft.ifft(np.fft.fft(<M>, axis=0), axis=0)); np.pad(<M>, 1)[2:, :-2]; small(np.square(<M>))""",
    # Real matrices, masks, complex vectors and scalars
    "R": """<Q>; <Q>; <M>.real; <M>.imag; <R>.T; (<R> + <R>); abs(<R>); np.maximum(<R>, <R>); np.sort(<R>, <A>)
        np.rint(abs(small(<M>)) ** 2); np.cumsum(<R>, <A>) % 5; <M>.astype(complex, "C").view(float)[:, :n]""",
    "C": "<R> > 0; <M> == <M>; <M> != 0; np.isreal(<M>); <M> > <M>",
    "V": """<M>[0]; <M>[:, -1]; small(<M>.sum(<A>)); np.diagonal(<M>); small(<M> @ <V>); <V>[::-1]; <M>.max(<A>)
        <M>.ravel("<D>")[1 : n + 1]; <M>.flat[:n]; small(np.einsum("ij,ij->j", <M>, <M>))""",
    "S": "2; 1j; (1 - 1j); <P>[0, -1]; small(<M>.sum()); small(np.vdot(<V>, <V>)); complex(<P>[1, 0]); x[0, 0]",
    "A": "0; 1",
    "D": "C; F",
    "O": "C; F; K; A",
    # Statements
    "X": """a = small(<M>); b = small(<M>); a = <P>.T; v = <P>|v += small(<M>)
        <P>[...] = small(<M>); <Q>[...] = <R> % 5
        <P>[0] = small(<V>); <P>[:, 1:] -= <P>[:, :-1]; v = <P>|v *= 1j; <P>[<C>] = <S>; np.conjugate(<P>, out=<P>)
        v = <Q>|v += 1; <P>[ids, ids] = 1j; np.add.at(<P>, ids, 1 + 1j); np.fill_diagonal(<P>, <S>); a, b = b, a
        for k in range(n):|><P>[k] = small(<P>[k - 1] * <P>[k, k] + 1); if <P>[0, 0].real > 0:|><P>[0] += 1j
        for k in range(9):|>a = small(a * <P> + k)""",
    # Results
    "Y": """<M>; <M>; <M>; <R>; <V>; <S>; <C>; <M>[<C>]; np.unique(<M>); <M>.argmax(<A>)
        np.<F>(small(<M>) / 4 + 0.1 + 0.1j)
        <M> / (small(<M>) + 1); np.fft.fft2(<M>) / n; np.fft.rfft(<R>, axis=<A>) / n; <M>.mean(<A>); <M>.var(<A>)
        np.linalg.norm(<M>, axis=<A>); np.linalg.solve(small(<M>) + 9 * n * np.eye(n), <V>); (small(<M>) + 1) ** 1.5""",
    "F": """exp; log; sqrt; sin; tanh; arcsin; arctanh; log1p; abs; angle; sign; reciprocal
        cos; tan; sinh; cosh; arccos; arctan; arcsinh; arccosh; expm1; exp2; log2; log10""",
}
_GRAMMAR = Grammar(_RULES, terms="CR", last="PQADO")
_LAYOUTS = ("C", "C", "F", "F", "reversed", "columns", "rows of the transpose", "corner", "part", "broadcast")


class Layouts:
    """The source of a module with a `kernel`, and the `arguments` of each of its `CALLS`."""

    def __init__(self, seed):
        draws = random.Random(f"layouts {seed}")
        body = [_GRAMMAR.expanded(draws, "X") for _ in range(draws.randint(0, 3))]
        # From 256 KiB on, NumPy computes in place in temporaries, and a result has the layout that one of those had.
        sizes = [draws.choice([2, 3, 5, 8, 17, 33, 65, 70, 120]) for _ in range(2)]
        self.source = _MODULE.format(
            dtypes=[*draws.choices(["complex64", "complex128"], k=2), draws.choice(["float32", "float64"])],
            body=textwrap.indent("\n".join(body), "    "),
            results=", ".join(_GRAMMAR.expanded(draws, "Y") for _ in range(draws.randint(1, 2))) + ",",
            calls=[(draws.choice(sizes), draws.choices(_LAYOUTS, k=3), k) for k in range(draws.randint(1, 3))],
        )
