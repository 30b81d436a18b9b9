"""Compiling: a graph of GE ops goes through the passes of `pipeline`, and is assembled into a `Model`."""

from __future__ import annotations

import time
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from ge.codegen.assembly.assemble import assemble
from ge.compiler import driver, pipeline
from ge.compiler.dumps import EVERY_STAGE, Dumps, Stage
from ge.device import host
from ge.device.ascend import soc
from ge.device.runtime.program import Program
from ge.frontends.cases import Cases
from ge.frontends.choice import open_model
from ge.graph import Graph
from ge.graph.dtypes import COMPLEX
from ge.model.estimate.report import build_report
from ge.model.estimate.workload import Workload
from ge.model.model import Model
from ge.ops.core import suspended
from ge.ops.core.custom import expanded
from ge.options import Options
from ge.passes.interface.state import without_state
from ge.passes.user.stages import UserPasses
from ge.support import collector
from ge.support import log as logging
from ge.support.log import log


def convert(graph: Graph, options: Options, donated: Collection[int] = (), as_given: Graph | None = None) -> Model:
    """Compile a graph as it was traced or imported. `donated` lists the inputs that a run may write over.

    `as_given` is the graph before a session made it pure.
    """
    dumps, options = Dumps(), options.spelt_as(graph)
    return build(final_form(graph, options, dumps, as_given), options, donated, dumps)


def convert_imported(graph: Graph, options: Options, sizes: Mapping[str, int]) -> Model:
    """As `convert`, for a graph that was imported around `sizes`, if there are any."""
    if not (sizes and options.input_shape):
        return convert(graph, options)
    options = options.spelt_as(graph)
    final = final_form(graph, options, Dumps())  # which may be around the sizes of a gear or a range instead
    return build(final.rebuild(sizes) if final.rebuild else final, options)


def final_form(graph: Graph, options: Options, dumps: Dumps, as_given: Graph | None = None) -> Graph:
    """The GE ops that a model of `graph` keeps."""
    logging.configure()
    dumps.stage(Stage("PreRunBegin"), as_given or graph)
    given, original = graph, without_state(graph)
    with suspended():
        user_passes = UserPasses(options)
        graph = user_passes.settle_outputs(original)
    context = driver.Context(options, user_passes, original)
    final = user_passes.summarised(driver.run(pipeline.OVER_GE_OPS, graph, context, dumps))
    return replace(final, metadata=given.metadata, declared=given.declared)


@collector.paused()
def _program(graph: Graph, options: Options, donated: Collection[int], dumps: Dumps, with_code: bool = True) -> Program:
    logging.configure()
    primitives = driver.run(pipeline.FOR_THE_HOST, graph, driver.Context(options), dumps)
    dumps.stage(Stage("AfterBuiltinPasses", EVERY_STAGE), primitives)
    log.debug("after the built-in passes:\n%s", primitives)
    collector.collect_young()  # the graphs between passes, before packing takes more memory
    has_pairs = any(value.type.dtype in COMPLEX for value in (*graph.inputs, *graph.outputs))
    if has_pairs:  # an input that may become any output could become one of another dtype
        donated = {k: v for k, v in donated.items() if v is not None} if isinstance(donated, Mapping) else ()
    with suspended():
        program = assemble(primitives, options, host.target(), donated, with_code, dumps.note_kernel)
    program = program.with_complex_edges(graph) if has_pairs else program
    dumps.finish(graph, program)
    return program


def build(graph: Graph, options: Options, donated: Collection[int] = (), dumps: Dumps | None = None) -> Model:
    """Compile a graph in its final form, which is the one that a model keeps and a file stores."""
    start = time.perf_counter()
    program = _program(graph, options, donated, dumps or Dumps())
    portable = expanded(graph)  # now, while custom ops' functions give what the program was made from
    model = Model(graph, program, options, partial(build, options=options, donated=donated), portable)
    log.info(
        "built %s in %.0f ms: %d nodes, %d tasks, %d distinct kernels",
        *(graph.name, (time.perf_counter() - start) * 1e3, len(graph.nodes)),
        *(sum(bool(task.unit) for task in program.tasks), len(program.kernels)),
    )
    return model


def compile(source: Any, **options: Any) -> Model:
    """As `ge.compile`, without the model cache."""
    if isinstance(source, Graph):
        return convert(source, Options.parse(options))
    importer, parsed = open_model(source, options, "ge.compile")
    return Cases(lambda: importer, parsed, convert_imported, importer.may_untie).model()


def estimate(source: Any, **options: Any) -> dict[str, Any]:
    """What `ge.compile(source, **options).report()` gives, without generating code. Its times are estimates."""
    if isinstance(source, Graph):
        parsed = Options.parse(options)
    else:
        importer, parsed = open_model(source, options, "ge.estimate")
        source = importer.graph()
    dumps, parsed = Dumps(), parsed.spelt_as(source)
    graph = final_form(source, parsed, dumps)
    program = _program(graph, parsed, (), dumps, with_code=False)
    return build_report(graph, program, Workload(graph, parsed), soc.lookup(parsed.soc_version), graph.hints)
