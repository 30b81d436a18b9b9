"""The pipeline: a graph of GE ops, to primitives, to kernels and a memory plan, to a `Model`."""

from __future__ import annotations

import time
from collections.abc import Collection
from functools import partial
from typing import Any

from ge import log as logging
from ge.codegen.assemble import assemble
from ge.device import host
from ge.errors import ArgumentError
from ge.graph.ir import Graph
from ge.log import log
from ge.model.model import Model
from ge.ops.interpreter import lower
from ge.ops.scope import suspended
from ge.options import Options
from ge.passes import batch_norm, interface
from ge.passes.builtin import simplify


def convert(graph: Graph, options: Options, donated: Collection[int] = ()) -> Model:
    """Compile a graph as it was traced or imported. `donated` lists the inputs that a run may write over."""
    with suspended():
        graph = interface.apply(graph, options)
        if options.disabled_passes.enables(batch_norm.NAME):
            graph = batch_norm.fold_batch_norms(graph)
    return build(graph, options, donated)


def build(graph: Graph, options: Options, donated: Collection[int] = ()) -> Model:
    """Compile a graph in its final form, which is the one that a model keeps and a file stores."""
    logging.configure()
    start = time.perf_counter()
    with suspended():
        primitives = simplify(lower(graph))
        log.debug("after the built-in passes:\n%s", primitives)
        program = assemble(primitives, host.target(), donated, reuse_memory=not options.disable_reuse_memory)
    model = Model(graph, program, options, partial(build, options=options, donated=donated))
    log.info(
        "built %s in %.0f ms: %d nodes, %d tasks, %d distinct kernels",
        *(graph.name, (time.perf_counter() - start) * 1e3, len(graph.nodes)),
        *(sum(bool(task.unit) for task in program.tasks), len(program.kernels)),
    )
    return model


def compile(graph: Graph, **options: Any) -> Model:
    """Compile a graph from `GraphBuilder`, or from the `trace` of a `ge.jit` function."""
    if not isinstance(graph, Graph):
        raise ArgumentError(
            f"ge.compile takes a ge.Graph, not a {type(graph).__name__}",
            "Build one with GraphBuilder, or use ge.jit(function).compile(*arguments).",
        )
    return convert(graph, Options.parse(options))
