"""From a graph of primitives to a `Program`: its task table, its memory plan, and its code."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from ge.codegen.assembly import executor, literals
from ge.codegen.assembly.kernels import KernelSet
from ge.codegen.assembly.table import Table, room
from ge.codegen.cube import fast_tile
from ge.codegen.llvm import cache
from ge.codegen.schedule import steps
from ge.codegen.schedule.scheduler import outermost
from ge.codegen.schedule.steps import Buffer
from ge.device.abi import Opcode
from ge.device.ascend import capacity, soc
from ge.device.host import Target
from ge.device.memory.hbm import Allocation, Arena
from ge.device.runtime.program import Output, Program, Stage, Task
from ge.graph import Graph, Symbol, dims
from ge.graph.dims import nominal
from ge.options import Options
from ge.support import progress


def assemble(
    graph: Graph,
    options: Options,
    target: Target,
    donated: Collection[int] = (),
    with_code: bool = True,
    on_kernel: Callable[[str, str], None] = lambda name, text: None,
) -> Program:
    """Fuse, schedule and emit a graph of primitives. `on_kernel` gets each distinct kernel's name and loop IR.

    Without code, the program cannot run, but has the same tasks and memory.
    """
    progress.report("Fusing")
    inputs, schedule = outermost(graph, options, donated, for_host=True)
    donors = [inputs.index(buffer) if buffer.is_input else None for buffer in schedule.outputs]
    arrays = [*inputs, *(Buffer(buffer.type) if buffer.is_input else buffer for buffer in schedule.outputs)]
    edges = list(dict.fromkeys([*inputs, *schedule.outputs]))
    # Packing copies the weights, so those that cannot fit are refused first.
    launches = steps.launches(schedule.steps)
    read = (buffer for launch in launches for buffer in launch.access.reads)
    _require_room(options, graph.hints, (), read, ())

    literals.load_those_that_differ(schedule.steps)
    with cache.Batch(target) as batch:
        executor_functions = [batch.request(name, emit) for name, emit in executor.FUNCTIONS if with_code]
        table = Table(KernelSet(batch, options.disabled_passes.enables(fast_tile.SWITCH), with_code), arrays)
        table.kernels.pack_tables([launch.kernel for launch in launches])
        for done, step in enumerate(schedule.steps, 1):
            table.add(step)
            progress.report("Compiling kernels", done, len(schedule.steps))
        kernels = tuple(map(batch.code, table.kernels.functions.values()))
        executor_code = tuple(map(batch.code, executor_functions))
    for text, name in table.kernels.functions.items():
        on_kernel(name, text)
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
        Allocation(table.slots[buffer], room(buffer)): lifetime
        for buffer, lifetime in table.lifetimes().items()
        if table.stage(room(buffer)) == number
    }
    typical = {symbol.name: nominal(symbol) for symbol in dims.symbols(*(item.nbytes for item in buffers))}
    given = {name: slot for name, slot in table.size_slots.items() if name not in table.local_sizes}
    return Stage(
        {name: slot for name, slot in given.items() if table.stage(Symbol(name)) == number},
        tuple(guard for guard in graph.guards if table.stage(guard.margin) == number),
        Arena.without_reuse(list(buffers)) if options.disable_reuse_memory else Arena.plan(buffers, typical),
        {slot: loads for loads, slot in table.forks.items() if table.stage(*(x.work for x in loads)) == number},
    )


def _require_room(
    options: Options, hints: Mapping[str, int], edges: Sequence[Buffer], used: Iterable[Buffer], arenas: Sequence[Arena]
) -> None:
    """Refuse what does not fit the chip. An open size is that of the largest gear or the traced call, or else as 1."""
    buffers = {id(b if b.contents is None else b.contents): b for b in (*edges, *used)}.values()
    planned = (allocation.nbytes for arena in arenas for allocation in arena.allocations)
    sizes = {s.name: hints.get(s.name, 1) for s in dims.symbols(*(buffer.type.nbytes for buffer in buffers), *planned)}
    parts = {
        "weights": sum(buffer.contents.nbytes for buffer in buffers if buffer.contents is not None),
        "inputs and outputs": sum(dims.evaluate(buffer.type.nbytes, sizes) for buffer in edges),
        "workspace": sum(arena.layout(sizes).nbytes for arena in arenas),
    }
    capacity.require(soc.lookup(options.soc_version), parts, ((b.name, b.type) for b in buffers), sizes)
