"""The emulated Ascend: tasks, HBM, the code loader and the executor."""

from ge.device.memory.placement import plan_offsets

__all__ = ["plan_offsets"]
