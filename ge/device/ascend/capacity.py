"""Refusing a model that does not fit the chip's memory."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from ge.device.ascend.soc import Soc
from ge.errors import OutOfMemoryError
from ge.graph import TensorType, dims

_LISTED = 5


def require(
    chip: Soc, parts: Mapping[str, int], tensors: Iterable[tuple[str, TensorType]], sizes: Mapping[str, int]
) -> None:
    """Refuse a run that does not fit the chip. `parts` are the bytes that it needs, by what they are for."""
    if sum(parts.values()) <= chip.memory_bytes:
        return
    weighed = sorted(((dims.evaluate(item.nbytes, sizes), name, item) for name, item in tensors), key=lambda x: -x[0])
    shares = ", ".join(f"{nbytes:,} for {what}" for what, nbytes in parts.items() if nbytes)
    largest = "".join(f"\n    {name}: {item}, {nbytes:,} bytes" for nbytes, name, item in weighed[:_LISTED])
    least = "" if parts["inputs and outputs"] else "at least "  # the weights alone are too many
    at = " at " + ", ".join(f"{name} = {size}" for name, size in sizes.items()) if sizes else ""
    raise OutOfMemoryError(
        f"the model needs {least}{sum(parts.values()):,} bytes ({shares}){at}, "
        f"but {chip.name} has {chip.memory_bytes:,} available. Its largest tensors are:{largest}",
        "Use smaller shapes, a 16-bit precision_mode, or a soc_version with more memory.",
    )
