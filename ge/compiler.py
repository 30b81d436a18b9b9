"""The pipeline: a graph of GE ops, to primitives, to kernels and a memory plan, to a `Model`."""

from __future__ import annotations

import time
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from ge import log as logging
from ge.codegen.assemble import assemble
from ge.device import host, soc
from ge.device.program import Program
from ge.frontends.choice import open_model
from ge.frontends.importing import BaseImporter
from ge.frontends.specializing import SpecializingModel, ValuesNeededError
from ge.graph.constants import Array
from ge.graph.ir import Graph
from ge.log import log
from ge.model.files import write_atomically
from ge.model.model import Model
from ge.model.report import build_report
from ge.model.workload import Workload
from ge.ops.custom import expanded
from ge.ops.scope import suspended
from ge.options import Options
from ge.passes import (
    PassStage,
    attention,
    batch_norm,
    convolutions,
    interface,
    narrowing,
    quantization,
    subgraphs,
    tied_weights,
    zero_points,
)
from ge.passes.builtin import simplify
from ge.passes.dumps import EVERY_STAGE, Dumps
from ge.passes.folding import fold_ops
from ge.passes.stages import UserPasses
from ge.passes.state import without_state


def convert(graph: Graph, options: Options, donated: Collection[int] = (), as_given: Graph | None = None) -> Model:
    """Compile a graph as it was traced or imported. `donated` lists the inputs that a run may write over.

    `as_given` is the graph before a session made it pure.
    """
    dumps, options = Dumps(write_atomically), options.spelt_as(graph)
    return build(_final_form(graph, options, dumps, as_given), options, donated, dumps)


def _final_form(graph: Graph, options: Options, dumps: Dumps, as_given: Graph | None = None) -> Graph:
    logging.configure()
    dumps.stage("PreRunBegin", as_given or graph)
    graph = original = without_state(graph)
    with suspended():
        passes = UserPasses(options)
        graph, interface_options = passes.settle_outputs(graph, options)
        graph = passes.run(PassStage.BEFORE_INFER_SHAPE, graph)
        dumps.stage("RunCustomPassBeforeInferShape", graph)
        graph = interface.apply(graph, interface_options)
        if passes.has(PassStage.AFTER_INFER_SHAPE):
            graph = passes.run(PassStage.AFTER_INFER_SHAPE, graph, first=fold_ops)
            dumps.stage("RunCustomPassAfterInferShape", graph)
        if options.disabled_passes.enables(batch_norm.NAME):
            graph = batch_norm.fold_batch_norms(graph)
        graph = quantization.apply(narrowing.apply(tied_weights.apply(graph), options, original), options)
    return passes.summarised(graph)


def _program(graph: Graph, options: Options, donated: Collection[int], dumps: Dumps, with_code: bool = True) -> Program:
    logging.configure()
    with suspended(), dumps.noting_kernels():
        primitives = convolutions.lower(expanded(graph), options.disabled_passes, host.target())
        dumps.stage("AfterLowering", primitives, EVERY_STAGE)
        primitives = subgraphs.sink_into_branches(simplify(zero_points.apply(primitives)))
        primitives = attention.apply(primitives) if options.disabled_passes.enables(attention.NAME) else primitives
        dumps.stage("AfterBuiltinPasses", primitives, EVERY_STAGE)
        log.debug("after the built-in passes:\n%s", primitives)
        program = assemble(primitives, options, host.target(), donated, with_code)
    dumps.finish(graph, program)
    return program


def build(graph: Graph, options: Options, donated: Collection[int] = (), dumps: Dumps | None = None) -> Model:
    """Compile a graph in its final form, which is the one that a model keeps and a file stores."""
    start = time.perf_counter()
    program = _program(graph, options, donated, dumps or Dumps(write_atomically))
    model = Model(graph, program, options, partial(build, options=options, donated=donated))
    log.info(
        "built %s in %.0f ms: %d nodes, %d tasks, %d distinct kernels",
        *(graph.name, (time.perf_counter() - start) * 1e3, len(graph.nodes)),
        *(sum(bool(task.unit) for task in program.tasks), len(program.kernels)),
    )
    return model


def compile(source: Any, **options: Any) -> Model:
    """Compile a `Graph`, the path of a model's file, or a model that another framework holds in memory."""
    if isinstance(source, Graph):
        return convert(source, Options.parse(options))
    return _compile_imported(*open_model(source, options, "ge.compile"))


def estimate(source: Any, **options: Any) -> dict[str, Any]:
    """What `ge.compile(source, **options).report()` gives, without generating code. Its times are estimates."""
    if isinstance(source, Graph):
        parsed = Options.parse(options)
    else:
        importer, parsed = open_model(source, options, "ge.estimate")
        source = importer.graph()
    dumps, parsed = Dumps(write_atomically), parsed.spelt_as(source)
    graph = _final_form(source, parsed, dumps)
    program = _program(graph, parsed, (), dumps, with_code=False)
    return build_report(graph, program, Workload(graph, parsed), soc.lookup(parsed.soc_version), graph.hints)


def _compile_imported(importer: BaseImporter, options: Options) -> Model:
    def compile_for(values: Mapping[str, Array], sizes: Mapping[str, int]) -> Model:
        return convert(importer.graph(values=values, sizes=sizes), options)

    try:
        return compile_for({}, {})
    except ValuesNeededError as need:
        outputs = importer.declared_outputs()
        if outputs is None or replace(options, input_shape={}, out_nodes=()).changes_interface:
            raise
        return SpecializingModel(importer.name, importer.inputs, outputs, need, compile_for)
