"""From a graph of primitives to a `Program`: its task table, its memory plan, and its code."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence

from ge.codegen import cache, reductions, runtime
from ge.codegen.kernels import KernelSet
from ge.codegen.loops import nominal
from ge.codegen.schedule import outermost
from ge.codegen.steps import Buffer, runs
from ge.codegen.table import Table
from ge.device import capacity, soc
from ge.device.abi import Opcode
from ge.device.hbm import Allocation, Arena
from ge.device.host import Target
from ge.device.program import Output, Program, Stage, Task
from ge.graph import dims
from ge.graph.dims import Symbol
from ge.graph.ir import Graph
from ge.log import progress
from ge.options import Options


def assemble(
    graph: Graph, options: Options, target: Target, donated: Collection[int] = (), with_code: bool = True
) -> Program:
    """Without code, the program cannot run, but has the same tasks and memory."""
    progress.get()("Fusing", 0, 1)
    graph = reductions.prepare(graph)
    inputs, schedule = outermost(graph, options, donated)
    donors = [inputs.index(buffer) if buffer.is_input else None for buffer in schedule.outputs]
    arrays = [*inputs, *(Buffer(buffer.type) if buffer.is_input else buffer for buffer in schedule.outputs)]
    edges = list(dict.fromkeys([*inputs, *schedule.outputs]))
    # Packing copies the weights, so those that cannot fit are refused first.
    launches = [launch for run in runs(schedule.steps) for launch in run]
    read = (buffer for launch in launches for buffer in launch.access.reads)
    _require_room(options, graph.hints, (), read, ())

    with cache.Batch(target) as batch:
        executor = [batch.request(name, emit) for name, emit in runtime.FUNCTIONS if with_code]
        table = Table(KernelSet(batch, with_code), arrays)
        table.kernels.pack_tables([launch.kernel for launch in launches])
        for done, step in enumerate(schedule.steps, 1):
            table.add(step)
            progress.get()("Compiling kernels", done, len(schedule.steps))
        kernels, executor_code = (tuple(map(batch.code, x)) for x in (table.kernels.functions.values(), executor))
    table.tasks.append(Task(Opcode.END))
    stages = tuple(_stage(table, number, graph, options) for number in range(len(table.late_sizes) + 1))
    _require_room(options, graph.hints, edges, table.slots, [stage.arena for stage in stages])
    return Program(
        inputs=tuple(value.type for value in graph.inputs),
        outputs=tuple(
            Output(v.type, table.stage(*v.type.shape), d) for v, d in zip(graph.outputs, donors, strict=True)
        ),
        overwritten=tuple(sorted(schedule.overwritten.union(donor for donor in donors if donor is not None))),
        tasks=tuple(table.tasks),
        stages=stages,
        constants={slot: buffer.contents for buffer, slot in table.slots.items() if buffer.contents is not None},
        packings={table.slots[buffer]: packing for buffer, packing in table.kernels.packings.items()},
        names={slot: buffer.name for buffer, slot in table.slots.items()},
        slot_count=next(table.free_slots),
        scratch_bytes=table.kernels.scratch_bytes,
        kernels=kernels,
        executor=executor_code,
    )


def _stage(table: Table, number: int, graph: Graph, options: Options) -> Stage:
    buffers = {
        Allocation(table.slots[buffer], buffer.type.nbytes): lifetime
        for buffer, lifetime in table.lifetimes().items()
        if table.stage(buffer.type.nbytes) == number
    }
    typical = {symbol.name: nominal(symbol) for symbol in dims.symbols(*(item.nbytes for item in buffers))}
    return Stage(
        {name: slot for name, slot in table.size_slots.items() if table.stage(Symbol(name)) == number},
        tuple(guard for guard in graph.guards if table.stage(guard.margin) == number),
        Arena.without_reuse(list(buffers)) if options.disable_reuse_memory else Arena.plan(buffers, typical),
        {slot: loads for loads, slot in table.forks.items() if table.stage(*(x.work for x in loads)) == number},
    )


def _require_room(
    options: Options, hints: Mapping[str, int], edges: Sequence[Buffer], used: Iterable[Buffer], arenas: Sequence[Arena]
) -> None:
    """An open size counts as that of the largest gear or the traced call, or else as 1."""
    buffers = {id(b if b.contents is None else b.contents): b for b in (*edges, *used)}.values()
    sizes = {s.name: hints.get(s.name, 1) for s in dims.symbols(*(buffer.type.nbytes for buffer in buffers))}
    parts = {
        "weights": sum(buffer.contents.nbytes for buffer in buffers if buffer.contents is not None),
        "inputs and outputs": sum(dims.evaluate(buffer.type.nbytes, sizes) for buffer in edges),
        "workspace": sum(arena.layout(sizes).nbytes for arena in arenas),
    }
    capacity.require(soc.lookup(options.soc_version), parts, ((b.name, b.type) for b in buffers), sizes)
