"""The loop IR, and rewrites of it that need no emitter."""

# All but the kinds of term, for other rooms to import from here.
# ruff: noqa: F401
from ge.codegen.loopir.kernel import Kernel, Store
from ge.codegen.loopir.loops import Nest, extent, variables, volume
from ge.codegen.loopir.terms import Address, Term, applies, loads_in, walk
