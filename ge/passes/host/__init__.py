"""Passes over primitives that only help the host CPU. A saved graph and an estimate see none of them."""
