"""`grad`, `vmap` and their like. They trace a function into a graph, which one of `ge.ops.transforms` then holds."""
