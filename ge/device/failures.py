"""Which of its donated inputs a program can be trusted with, when their old contents must survive a failure."""

from __future__ import annotations

from ge.device.abi import Opcode, Slot
from ge.device.program import Program


def never_spoilt(program: Program) -> frozenset[int]:
    """The inputs that a run writes over, and first touches when nothing can stop it from finishing.

    A run fails only in a task that checks a value or goes back to Python. One that has a loop may never end.
    """
    tasks = program.tasks
    if any(task.opcode == Opcode.JUMP and task.operands[0] <= number for number, task in enumerate(tasks)):
        return frozenset()
    fallible = (n for n, task in enumerate(tasks) if task.fault or task.opcode in (Opcode.HOST, Opcode.READ_SIZE))
    last = max(fallible, default=-1)
    # The other tasks of its fork may run before it.
    end = max([last + 1, *(task.operands[0] for task in tasks[: last + 1] if task.opcode == Opcode.FORK)])
    touched = {slot for task in tasks[:end] for slot in task.access.buffers}
    return frozenset(position for position in program.overwritten if Slot.ARRAYS + position not in touched)
