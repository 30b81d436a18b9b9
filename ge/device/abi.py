"""What the executor's Python side, its native side and the kernels agree on.

A run has one table of int64 *slots*: the header below, then the addresses of its arrays and buffers, and its
symbolic sizes. The task table and the kernels' argument lists name slots, so they never change.

A kernel is `int64 kernel(int64 *slots, int64 *arguments, int64 block, byte *scratch)`. Its arguments are a slot and
a byte offset for each buffer, and then a slot for each size. Given block -1, it does its work if that is a single
block, and returns 0; otherwise it returns the number of blocks, which may then run on any threads in any order.

A fork is such a kernel, whose blocks share out the streams. Its arguments are a slot that says whether to fork at all,
the number of streams, and where in the arguments each one's instructions start. An instruction is two words:
(STREAM_RUN, task), (another stream, task) to wait until that has run the task, or (STREAM_END, 0).
"""

from __future__ import annotations

import enum

SCRATCH_BYTES = 1 << 20  # the most that a kernel may use for each thread
BUDGET = 1 << 14  # a small task costs 1 and a parallel block 16; when it runs out, Python gets to handle signals
ARRAY_DATA = object.__basicsize__  # where an ndarray object has its data pointer, in bytes
MAX_STREAMS = 16
STREAM_RUN, STREAM_END = -1, -2
INTERRUPTED = -1  # in Slot.FAULT, when a signal handler has raised


class Slot(enum.IntEnum):
    FAULT = 0  # the address of the arguments of the first kernel that met a bad value, or its number in a nest
    VALUE = 1  # that value
    NEXT_TASK = 2
    TASKS = 3  # the address of the task table
    POOL = 4
    THREADS = 5
    SCRATCH = 6  # the calling thread's
    ARRAY_COUNT = 7
    BUDGET = 8
    STREAMS = 9  # the address of their words
    RAISED = 10  # three words: the exception of a signal handler, as PyErr_Fetch gives it
    ARRAYS = 13  # the inputs' addresses, and then the outputs'


class Opcode(enum.IntEnum):
    """A task is four int64: an opcode and up to three operands."""

    KERNEL = 0  # function, arguments
    JUMP = 1  # task
    JUMP_UNLESS = 2  # task, slot of a bool
    JUMP_UNLESS_EQUAL = 3  # task, slot of an int64, number
    SWAP = 4  # slot, slot
    READ_SIZE = 5  # slot of an int64; handled in Python
    HOST = 6  # handled in Python
    END = 7
    FORK = 8  # function, arguments, the task after the fork
    BIND_SIZE = 9  # slot of an int64, slot of the local size that takes its value


TASK_WORDS = 4


class Status(enum.IntEnum):
    """Why the native executor returned. Except after DONE and FAULT, it is called again."""

    DONE = 0
    FAULT = 1
    PAUSED = 2  # so that Python can handle signals
    NEEDS_PYTHON = 3  # for the task that it has just passed
    NEEDS_WORKERS = 4


LINE_WORDS = 16  # two cache lines, which some processors fetch together


class Pool(enum.IntEnum):
    """Words of the thread pool's shared memory."""

    IS_STARTED = 0
    IS_TAKEN = 1  # not 0 while a calling thread has it; any other then works alone
    THREADS = 2
    JOB = LINE_WORDS  # a serial number, an open bit and a count of the workers that have joined
    KERNEL = JOB + 1
    SLOTS = JOB + 2
    ARGUMENTS = JOB + 3
    BLOCKS_AT_ONCE = JOB + 4
    WORKERS = 2 * LINE_WORDS


class Stream(enum.IntEnum):
    """Words of each stream's state while a fork runs."""

    CURSOR = 0  # its next instruction
    FINISHED = 1  # the last task that it has run
    IS_TAKEN = 2  # by a thread
    OPEN_BLOCKS = 3  # of its present task: the first in the high half, and the end in the low
    DONE_BLOCKS = 4
    WORDS = LINE_WORDS


class Worker(enum.IntEnum):
    """Words of each thread's part of that memory. Thread 0 is the caller."""

    NEXT_BLOCK = 0
    END_BLOCK = 1
    IS_ASLEEP = LINE_WORDS
    LOCK = IS_ASLEEP + 1  # a Python thread lock, which it sleeps on
    SCRATCH = IS_ASLEEP + 2
    WORDS = 2 * LINE_WORDS
