"""The native half of the executor. `ge.device.abi` describes the memory that it works on.

The calling thread walks the task table. For a kernel of several blocks it opens a job, which workers join if they
happen to be awake. Each thread starts on its own share of the blocks, so that it tends to meet the data that it
wrote last, and then takes from the others' shares. Nothing ever waits for a worker that has not joined.
"""

from __future__ import annotations

from llvmlite import ir

from ge.codegen.function import Function, either, when
from ge.codegen.values import Operand, Ptr, Val
from ge.device.abi import TASK_WORDS, Opcode, Pool, Slot, Status, Worker
from ge.device.host import Target
from ge.graph.dtypes import BOOL, I32, I64

_OPEN = 1 << 15  # in Pool.JOB, above the count of workers and below the serial number
_SPINS = 400  # about 10 us, and then waiting yields the core, since pure spinning collapses on shared cores
_YIELDS = 3000  # about a millisecond, and then a worker sleeps
_BUDGET = 1 << 14  # a small task costs 1 and a parallel block 16; when it is spent, Python gets to handle signals

# The layout of a tuple and of an ndarray, whose first field is its data pointer.
_TUPLE_ITEMS = tuple.__basicsize__ // I64.itemsize
_ARRAY_DATA = object.__basicsize__ // I64.itemsize


def _acquire(word: Ptr) -> Val:
    return Val(word.b, word.b.load_atomic(word.ir, "seq_cst", 8, typ=ir.IntType(64)), I64)


def _update(f: Function, operation: str, word: Ptr, operand: Operand) -> Val:
    """An atomic read-modify-write, which returns the old value."""
    return Val(f.b, f.b.atomic_rmw(operation, word.ir, f.value(operand).ir, "seq_cst"), I64)


def _exchange_if(f: Function, word: Ptr, expected: Operand, new: Operand) -> Val:
    pair = f.b.cmpxchg(word.ir, f.value(expected).ir, f.value(new).ir, "seq_cst")
    return Val(f.b, f.b.extract_value(pair, 1), BOOL)


def _relax(f: Function, waited: Val) -> None:
    with either(waited < _SPINS) as (spin, give_way):
        with spin:
            f.b.declared(*(("llvm.x86.sse2.pause", ir.VoidType(), []) if f.target.is_x86 else _ARM_YIELD))
        with give_way:
            f.call("sched_yield")


_ARM_YIELD = ("llvm.aarch64.hint", ir.VoidType(), [ir.IntType(32)(1)])


def _worker(pool: Ptr, number: Val) -> Ptr:
    return pool + (number * Worker.WORDS + Pool.WORKERS)


def _take_blocks(f: Function, pool: Ptr, number: Val, scratch: Val) -> None:
    kernel, slots, arguments, threads = (pool[word] for word in (Pool.KERNEL, Pool.SLOTS, Pool.ARGUMENTS, Pool.THREADS))
    with f.loop(number, number + threads) as turn:
        share = _worker(pool, turn % threads)
        with f.forever() as loop:
            block = _update(f, "add", share + Worker.NEXT_BLOCK, 1)
            loop.leave_if(block >= share[Worker.END_BLOCK])
            f.call(kernel, slots, arguments, block, scratch)


def _run_job(f: Function, pool: Ptr, slots: Ptr, kernel: Val, arguments: Val, blocks: Val) -> None:
    threads = pool[Pool.THREADS]
    with f.loop(0, threads) as number:
        _worker(pool, number)[Worker.NEXT_BLOCK] = (blocks * number + threads - 1) // threads
        _worker(pool, number)[Worker.END_BLOCK] = (blocks * (number + 1) + threads - 1) // threads
    pool[Pool.KERNEL], pool[Pool.SLOTS], pool[Pool.ARGUMENTS] = kernel, slots.address, arguments
    _update(f, "add", pool + Pool.JOB, 3 * _OPEN)
    with f.loop(1, threads.at_most(blocks)) as number:
        worker = _worker(pool, number)
        with (
            when(_acquire(worker + Worker.IS_ASLEEP).ne(0)),
            when(_update(f, "xchg", worker + Worker.IS_ASLEEP, 0).ne(0)),
        ):
            f.call("PyThread_release_lock", worker[Worker.LOCK])
    _take_blocks(f, pool, f.value(0), slots[Slot.SCRATCH])
    _update(f, "sub", pool + Pool.JOB, _OPEN)
    waited = f.variable(0)
    with f.forever() as loop:
        loop.leave_if((_acquire(pool + Pool.JOB) & (_OPEN - 1)).eq(0))
        _relax(f, waited.get())
        waited.set(waited.get() + 1)


def emit_run(name: str, target: Target) -> ir.Module:
    """`run(slots, arrays) -> Status`. `arrays` is a tuple of ndarrays to start a run, or null to go on with one."""
    f = Function(name, [I64, I64], target)
    slots, arrays = f.parameters
    with when(arrays.address.ne(0)):
        with f.loop(0, slots[Slot.ARRAY_COUNT]) as position:
            slots[position + Slot.ARRAYS] = Ptr.at(arrays[position + _TUPLE_ITEMS], I64)[_ARRAY_DATA]
        slots[Slot.NEXT_TASK] = 0
    pool, table, scratch = Ptr.at(slots[Slot.POOL], I64), Ptr.at(slots[Slot.TASKS], I64), slots[Slot.SCRATCH]
    following, budget = f.variable(slots[Slot.NEXT_TASK]), f.variable(_BUDGET)

    def stop_if(condition: Val, status: Status, back: int = 0) -> None:
        with when(condition, likely=False):
            slots[Slot.NEXT_TASK] = following.get() - back
            f.leave(status)

    with f.forever():
        stop_if(budget.get() <= 0, Status.PAUSED)
        budget.set(budget.get() - 1)
        opcode, first, second, third = (table[following.get() * TASK_WORDS + word] for word in range(TASK_WORDS))
        following.set(following.get() + 1)
        with when(opcode.eq(Opcode.KERNEL)):
            blocks = f.call(first, slots.address, second, -1, scratch)
            with when(blocks > 0):
                stop_if(_acquire(pool + Pool.IS_STARTED).eq(0), Status.NEEDS_WORKERS, back=1)
                budget.set(budget.get() - blocks * 16)
                with either(_exchange_if(f, pool + Pool.IS_TAKEN, 0, 1)) as (together, alone):
                    with together:
                        _run_job(f, pool, slots, first, second, blocks)
                        _update(f, "xchg", pool + Pool.IS_TAKEN, 0)
                    with alone, f.loop(0, blocks) as block:
                        f.call(first, slots.address, second, block, scratch)
            stop_if(slots[Slot.FAULT].ne(0), Status.FAULT)
        with when(opcode.eq(Opcode.JUMP)):
            following.set(first)
        with when(opcode.eq(Opcode.JUMP_UNLESS)), when(~Ptr.at(slots[second], BOOL)[0]):
            following.set(first)
        with when(opcode.eq(Opcode.JUMP_UNLESS_EQUAL)), when(Ptr.at(slots[second], I64)[0].ne(third)):
            following.set(first)
        with when(opcode.eq(Opcode.SWAP)):
            slots[first], slots[second] = slots[second], slots[first]
        stop_if(opcode.eq(Opcode.READ_SIZE) | opcode.eq(Opcode.HOST), Status.NEEDS_PYTHON)
        stop_if(opcode.eq(Opcode.END), Status.DONE)
    return f.finish()


def emit_serve(name: str, target: Target) -> ir.Module:
    """`serve(pool, number)`: a worker's whole life."""
    f = Function(name, [I64, int], target)
    pool, number = f.parameters
    me = _worker(pool, number)
    served, waited = f.variable(0), f.variable(0)

    def is_new(job: Val) -> Val:
        return (job & _OPEN).ne(0) & (job >> 16).ne(served.get())

    with f.forever():
        job = _acquire(pool + Pool.JOB)
        with either(is_new(job)) as (join, wait):
            with join, when(_exchange_if(f, pool + Pool.JOB, job, job + 1)):
                _take_blocks(f, pool, number, me[Worker.SCRATCH])
                _update(f, "sub", pool + Pool.JOB, 1)
                served.set(job >> 16)
                waited.set(0)
            with wait:
                _relax(f, waited.get())
                waited.set(waited.get() + 1)
        with when(waited.get() > _SPINS + _YIELDS, likely=False):
            waited.set(0)
            _update(f, "xchg", me + Worker.IS_ASLEEP, 1)
            # A job opened just now may have missed the flag. Whoever clears the flag decides about the lock.
            stays_awake = f.variable(0)
            with when(is_new(_acquire(pool + Pool.JOB))):
                stays_awake.set(_update(f, "xchg", me + Worker.IS_ASLEEP, 0))
            with when(stays_awake.get().eq(0)):
                f.call("PyThread_acquire_lock", me[Worker.LOCK], f.value(1, I32))
    return f.finish()


FUNCTIONS = (("run", emit_run), ("serve", emit_serve))
