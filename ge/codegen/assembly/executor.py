"""The native half of the executor. `ge.device.abi` describes the memory that it works on.

The calling thread walks the task table. For a kernel of several blocks it opens a job, which workers join if they
happen to be awake. Each thread starts on its own share of the blocks, so that it tends to meet the data that it
wrote last, and then takes from the others' shares. Nothing ever waits for a worker that has not joined.

A fork is such a job too. Each thread in it takes a stream that can advance and follows it for as long as it can. A
thread that finds none helps with the blocks of another's task. No thread waits while it holds a stream.
"""

from __future__ import annotations

from collections.abc import Callable

from ge.codegen.llvm import Function, Ptr, Val, either, ir, when
from ge.codegen.llvm.function import kernel_function
from ge.codegen.vector import signals
from ge.device.abi import ARRAY_DATA, STREAM_END, STREAM_RUN, TASK_WORDS, Opcode, Pool, Slot, Status, Stream, Worker
from ge.device.host import Target
from ge.graph.dtypes import BOOL, I32, I64

_OPEN = 1 << 15  # in Pool.JOB, above the count of workers and below the serial number
_CLAIMS = 12  # of blocks, for each thread. An atomic claim waits for all the stores before it.
_SPINS = 400  # about 10 us, and then waiting yields the core, since pure spinning collapses on shared cores
_YIELDS = 3000  # about a millisecond, and then a worker sleeps

_TUPLE_ITEMS = tuple.__basicsize__ // I64.itemsize


def _refetch(f: Function) -> None:
    """Have this core see code that another has loaded. The loader cleans the caches, but not each core's pipeline."""
    if not f.target.is_x86:
        f.b.declared("llvm.aarch64.isb", ir.VOID, [ir.integer(15)])


def _back_off(f: Function, waited: Val) -> None:
    """One turn of a busy wait: a pause instruction at first, and later a yield of the core."""
    with either(waited < _SPINS) as (spin, give_way):
        with spin:
            if f.target.is_x86:
                f.b.declared("llvm.x86.sse2.pause", ir.VOID, [])
            else:
                _refetch(f)  # it stalls for a moment, whereas `yield` does nothing on a core with one thread
        with give_way:
            f.call("sched_yield")


def _wait(f: Function, is_over: Callable[[], Val], slots: Ptr | None = None) -> None:
    """With the `slots` of a run, signals get through, since another thread may be in a loop that never ends."""
    waited, since = f.variable(0), f.stack(I64, 1)
    since[0] = 0
    with f.forever() as loop:
        loop.leave_if(is_over())
        if slots:
            with when(waited.get() > _SPINS + _YIELDS, likely=False):
                signals.poll(f, slots, since)
        _back_off(f, waited.get())
        waited.set(waited.get() + 1)


def _worker(pool: Ptr, number: Val) -> Ptr:
    return pool + (number * Worker.WORDS + Pool.WORKERS)


def _take_blocks(f: Function, pool: Ptr, number: Val, scratch: Val) -> None:
    kernel, slots, arguments, threads = (pool[word] for word in (Pool.KERNEL, Pool.SLOTS, Pool.ARGUMENTS, Pool.THREADS))
    at_once = pool[Pool.BLOCKS_AT_ONCE]
    with f.loop(number, number + threads) as turn:
        share = _worker(pool, turn % threads)
        with f.forever() as loop:
            first, end = f.update("add", share + Worker.NEXT_BLOCK, at_once), share[Worker.END_BLOCK]
            loop.leave_if(first >= end)
            with f.loop(first, (first + at_once).at_most(end)) as block:
                f.call(kernel, slots, arguments, block, scratch)


def _open_job(f: Function, pool: Ptr, slots: Val, kernel: Val, arguments: Val, blocks: Val) -> None:
    threads = pool[Pool.THREADS]
    with f.loop(0, threads) as number:
        _worker(pool, number)[Worker.NEXT_BLOCK] = (blocks * number + threads - 1) // threads
        _worker(pool, number)[Worker.END_BLOCK] = (blocks * (number + 1) + threads - 1) // threads
    pool[Pool.BLOCKS_AT_ONCE] = (blocks // (threads * _CLAIMS)).at_least(1)
    pool[Pool.KERNEL], pool[Pool.SLOTS], pool[Pool.ARGUMENTS] = kernel, slots, arguments
    f.update("add", pool + Pool.JOB, 3 * _OPEN)  # the open bit, and the next serial number
    with f.loop(1, threads.at_most(blocks)) as number:
        worker = _worker(pool, number)
        with (
            when(f.acquire(worker + Worker.IS_ASLEEP).ne(0)),
            when(f.update("xchg", worker + Worker.IS_ASLEEP, 0).ne(0)),
        ):
            f.call("PyThread_release_lock", worker[Worker.LOCK])


def _close_job(f: Function, pool: Ptr, slots: Ptr | None = None) -> None:
    f.update("sub", pool + Pool.JOB, _OPEN)
    _wait(f, lambda: (f.acquire(pool + Pool.JOB) & (_OPEN - 1)).eq(0), slots)
    f.update("xchg", pool + Pool.IS_TAKEN, 0)


def emit_run(name: str, target: Target) -> ir.Module:
    """`run(slots, arrays) -> Status`. `arrays` is a tuple of ndarrays to start a run, or null to go on with one."""
    f = Function(name, [I64, I64], target)
    slots, arrays = f.parameters
    _refetch(f)
    with when(arrays.address.ne(0)):
        with f.loop(0, slots[Slot.ARRAY_COUNT]) as position:
            slots[position + Slot.ARRAYS] = Ptr.at(arrays[position + _TUPLE_ITEMS], I64)[ARRAY_DATA // I64.itemsize]
        slots[Slot.NEXT_TASK] = 0
    pool, table, scratch = Ptr.at(slots[Slot.POOL], I64), Ptr.at(slots[Slot.TASKS], I64), slots[Slot.SCRATCH]
    following, budget = f.variable(slots[Slot.NEXT_TASK]), f.variable(slots[Slot.BUDGET])
    clock = f.variable(0)  # the second of the first jump

    def stop_if(condition: Val, status: Status, back: int = 0) -> None:
        with when(condition, likely=False):
            slots[Slot.NEXT_TASK] = following.get() - back
            f.leave(status)

    with f.forever():
        stop_if(budget.get() <= 0, Status.PAUSED)
        budget.set(budget.get() - 1)
        opcode, first, second, third = (table[following.get() * TASK_WORDS + word] for word in range(TASK_WORDS))
        following.set(following.get() + 1)
        with when(opcode.eq(Opcode.KERNEL) | opcode.eq(Opcode.FORK)):
            blocks = f.call(first, slots.address, second, -1, scratch)
            with when(blocks > 0):
                stop_if(f.acquire(pool + Pool.IS_STARTED).eq(0), Status.NEEDS_WORKERS, back=1)
                budget.set(budget.get() - blocks * 16)
                with either(f.exchange_if(pool + Pool.IS_TAKEN, 0, 1)) as (together, alone):
                    with together:
                        _open_job(f, pool, slots.address, first, second, blocks)
                        _take_blocks(f, pool, f.value(0), scratch)
                        _close_job(f, pool, slots)
                    with alone, f.loop(0, blocks) as block:
                        f.call(first, slots.address, second, block, scratch)
            stop_if(slots[Slot.FAULT].ne(0), Status.FAULT)
            with when(opcode.eq(Opcode.FORK) & (blocks > 0)):
                budget.set(budget.get() - (third - following.get()) * 16)
                following.set(third)
        with when(opcode.eq(Opcode.JUMP)):
            following.set(first)
            now = f.call("time", 0)  # a loop's tasks may be few and slow. Of all clocks, this is the quickest to read.
            with when(now.ne(clock.get()), likely=False):
                stop_if(clock.get().ne(0), Status.PAUSED)
                clock.set(now)
        with when(opcode.eq(Opcode.JUMP_UNLESS)), when(~Ptr.at(slots[second], BOOL)[0]):
            following.set(first)
        with when(opcode.eq(Opcode.JUMP_UNLESS_EQUAL)), when(Ptr.at(slots[second], I64)[0].ne(third)):
            following.set(first)
        with when(opcode.eq(Opcode.BIND_SIZE)):
            slots[second] = Ptr.at(slots[first], I64)[0]
        with when(opcode.eq(Opcode.SWAP)):
            slots[first], slots[second] = slots[second], slots[first]
        stop_if(opcode.eq(Opcode.READ_SIZE) | opcode.eq(Opcode.HOST), Status.NEEDS_PYTHON)
        stop_if(opcode.eq(Opcode.END), Status.DONE)
    return f.finish()


def emit_serve(name: str, target: Target) -> ir.Module:
    """`serve(pool, number)`: a worker's endless loop, which joins each new job and sleeps when there is none."""
    f = Function(name, [I64, int], target)
    pool, number = f.parameters
    me = _worker(pool, number)
    served, waited = f.variable(0), f.variable(0)

    def is_new(job: Val) -> Val:
        return (job & _OPEN).ne(0) & (job >> 16).ne(served.get())

    with f.forever():
        job = f.acquire(pool + Pool.JOB)
        with either(is_new(job)) as (join, wait):
            with join, when(f.exchange_if(pool + Pool.JOB, job, job + 1)):
                _refetch(f)
                _take_blocks(f, pool, number, me[Worker.SCRATCH])
                f.update("sub", pool + Pool.JOB, 1)
                served.set(job >> 16)
                waited.set(0)
            with wait:
                _back_off(f, waited.get())
                waited.set(waited.get() + 1)
        with when(waited.get() > _SPINS + _YIELDS, likely=False):
            waited.set(0)
            f.update("xchg", me + Worker.IS_ASLEEP, 1)
            # A job opened just now may have missed the flag. Whoever clears the flag decides about the lock.
            stays_awake = f.variable(0)
            with when(is_new(f.acquire(pool + Pool.JOB))):
                stays_awake.set(f.update("xchg", me + Worker.IS_ASLEEP, 0))
            with when(stays_awake.get().eq(0)):
                f.call("PyThread_acquire_lock", me[Worker.LOCK], f.value(1, I32))
    return f.finish()


def emit_lend(name: str, target: Target) -> ir.Module:
    """`lend(pool, kernel, key)`: have the workers call `kernel(key)`, unless the pool is taken.

    With a null kernel, it waits for those that have joined the job of that key, if that was opened.
    """
    f = Function(name, [I64, int, int], target)
    pool, kernel, key = f.parameters
    with either(kernel.ne(0)) as (opening, closing):
        with opening, when(f.exchange_if(pool + Pool.IS_TAKEN, 0, key)):
            _open_job(f, pool, key, kernel, key, pool[Pool.THREADS])
        with closing, when(f.acquire(pool + Pool.IS_TAKEN).eq(key)):
            _close_job(f, pool)
    return f.finish()


class _Fork:
    """One thread's view of the streams."""

    def __init__(self, f: Function) -> None:
        self.f = f
        self.slots, self.words, self.thread, self.scratch = f.parameters
        self.count = self.words[1]
        self.table, self.states = Ptr.at(self.slots[Slot.TASKS], I64), Ptr.at(self.slots[Slot.STREAMS], I64)

    def state(self, stream: Val) -> Ptr:
        return self.states + stream * Stream.WORDS

    def open(self) -> None:
        with self.f.loop(0, self.count) as stream:
            state = self.state(stream)
            state[Stream.CURSOR] = self.words[stream + 2]
            state[Stream.FINISHED] = state[Stream.IS_TAKEN] = state[Stream.OPEN_BLOCKS] = 0

    def can_advance(self, cursor: Val) -> Val:
        what, task = self.words[cursor], self.words[cursor + 1]
        is_ready = self.f.variable(what.eq(STREAM_RUN))
        with when(what >= 0):
            is_ready.set(self.f.acquire(self.state(what) + Stream.FINISHED) >= task)
        return is_ready.get()

    def has_failed(self) -> Val:
        return self.f.acquire(self.slots + Slot.FAULT).ne(0)

    def _call(self, state: Ptr, block: Val | int) -> Val:
        row = self.table + self.words[state[Stream.CURSOR] + 1] * TASK_WORDS
        return self.f.call(row[1], self.slots.address, row[2], block, self.scratch)

    def take_blocks(self, state: Ptr, is_owner: bool) -> None:
        """Run a task's open blocks: the owner from the front, others from the back. Its cursor waits for them all."""
        f = self.f
        with f.forever() as loop:
            blocks = f.acquire(state + Stream.OPEN_BLOCKS)
            first, end = blocks >> 32, blocks & 0xFFFF_FFFF
            loop.leave_if(first >= end)
            with when(f.exchange_if(state + Stream.OPEN_BLOCKS, blocks, blocks + (1 << 32 if is_owner else -1))):
                self._call(state, first if is_owner else end - 1)
                f.update("add", state + Stream.DONE_BLOCKS, 1)

    def follow(self, state: Ptr) -> None:
        f = self.f
        with f.forever() as loop:
            cursor = state[Stream.CURSOR]
            loop.leave_if(~self.can_advance(cursor))
            with when(self.words[cursor].eq(STREAM_RUN)):
                blocks = self._call(state, -1)
                with when(blocks > 0):
                    state[Stream.DONE_BLOCKS] = 0
                    f.update("xchg", state + Stream.OPEN_BLOCKS, blocks)
                    self.take_blocks(state, is_owner=True)
                    _wait(f, lambda: f.acquire(state + Stream.DONE_BLOCKS).eq(blocks))
                loop.leave_if(self.has_failed())
                f.update("xchg", state + Stream.FINISHED, self.words[cursor + 1])
            f.update("add", state + Stream.CURSOR, 2)


def emit_fork(name: str, target: Target) -> ir.Module:
    f = kernel_function(name, target)
    fork = _Fork(f)
    threads = fork.slots[Slot.THREADS]
    with when(fork.thread < 0):
        with when(fork.slots[fork.words[0]].eq(0) | threads.eq(1)):
            f.leave()
        fork.open()
        f.leave(threads)
    home = fork.thread * fork.count // threads  # so that a stream tends to meet the same thread's caches in every run
    waited = f.variable(0)
    with f.forever() as loop:
        unfinished = f.variable(0)
        waited.set(waited.get() + 1)
        with f.loop(home, home + fork.count) as turn:
            state = fork.state(turn % fork.count)
            cursor = f.acquire(state + Stream.CURSOR)
            unfinished.set(unfinished.get() + fork.words[cursor].ne(STREAM_END).to(I64))
            is_free = f.acquire(state + Stream.IS_TAKEN).eq(0)
            with when(is_free & fork.can_advance(cursor)), when(f.exchange_if(state + Stream.IS_TAKEN, 0, 1)):
                with when(~fork.has_failed()):  # a task that failed is still under the cursor
                    fork.follow(state)
                f.update("xchg", state + Stream.IS_TAKEN, 0)
                waited.set(0)
        loop.leave_if(unfinished.get().eq(0) | fork.has_failed())
        with when(waited.get() > 0):
            with f.loop(home, home + fork.count) as turn:
                fork.take_blocks(fork.state(turn % fork.count), is_owner=False)
            _back_off(f, waited.get() * fork.count)
    return f.finish()


FUNCTIONS = (("run", emit_run), ("serve", emit_serve), ("fork", emit_fork), ("lend", emit_lend))
