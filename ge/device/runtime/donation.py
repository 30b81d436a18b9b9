"""Which inputs can be donated to a program when their old contents must survive a failed run."""

from __future__ import annotations

from ge.device.abi import Opcode, Slot
from ge.device.runtime.checker import Precedence
from ge.device.runtime.program import Program


def safe_to_donate(program: Program) -> frozenset[int]:
    """The inputs that a run writes over, and first touches when nothing can stop it from finishing.

    A run fails only in a task that checks a value or goes back to Python. One that has a loop may never end.
    """
    tasks = program.tasks
    if any(task.opcode == Opcode.JUMP and task.operands[0] <= number for number, task in enumerate(tasks)):
        return frozenset()
    fallible = [n for n, task in enumerate(tasks) if task.fault or task.opcode in (Opcode.HOST, Opcode.READ_SIZE)]
    latest = {tasks[number].stream: number for number in fallible}.values()  # on each stream
    order = Precedence(tasks)
    at_risk = (task for number, task in enumerate(tasks) if not all(order.holds(other, number) for other in latest))
    touched = {slot for task in at_risk for slot in task.access.buffers}
    return frozenset(position for position in program.overwritten if Slot.ARRAYS + position not in touched)
