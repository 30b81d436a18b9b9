"""The emulated Ascend: tasks, HBM, the code loader and the executor."""
