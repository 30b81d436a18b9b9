"""How large and how deeply nested an input may be. Each is well above real models. docs/limits.md lists them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from ge.errors import FormatError, GEError, ShapeError, TraceError, UnsupportedError

REMEDY = "That is ge's limit: see docs/limits.md."


class Limit(NamedTuple):
    most: int
    unit: str
    error: type[GEError]

    def check(self, count: int, subject: str) -> None:
        if count > self.most:
            raise self.refusal(subject)

    def refusal(self, subject: str) -> GEError:
        return self.error(f"{subject} has more than {self.most:,} {self.unit}", REMEDY)


RANK = Limit(64, "axes", ShapeError)  # NumPy's limit
TENSOR_BYTES = Limit(2**62 - 1, "bytes", ShapeError)  # so that the sum of two offsets fits an int64
SIZE_TERMS = Limit(10_000, "terms", ShapeError)
SIZE_TEXT = Limit(200_000, "characters", ShapeError)
SIZE_NESTING = Limit(100, "levels of //, %, min and max", ShapeError)

NODES = Limit(1_000_000, "nodes", FormatError)
UNROLLED_NODES = Limit(100_000, "nodes", TraceError)
PIECES = Limit(65_536, "pieces", ShapeError)
SUBGRAPH_NESTING = Limit(24, "levels of branches and loops", UnsupportedError)
CALL_NESTING = Limit(40, "levels of calls", FormatError)
FILLED_BYTES = Limit(2**31, "bytes of constants that it does not store in full", FormatError)
TREE_DEPTH = Limit(10_000, "levels", FormatError)
HEAD_SIZE = Limit(65_536, "channels", FormatError)

PROTOBUF_BYTES = Limit(2**31 - 1, "bytes", FormatError)  # protobuf's own limit
HEADER_BYTES = Limit(100_000_000, "bytes", FormatError)  # of a GGUF or safetensors file, as the latter's library has it
GGUF_ENTRIES = Limit(65_536, "keys and tensors", FormatError)
GGUF_ITEMS = Limit(4_000_000, "items in lists", FormatError)
CONFIG_BYTES = Limit(2**20, "bytes", FormatError)
DATA_NESTING = Limit(100, "levels of nesting", FormatError)


def check_nesting(data: Any, subject: str) -> None:
    """Refuse nested mappings, lists and tuples that recursive code could not walk, such as one that holds itself."""
    level = [data]
    for _ in range(DATA_NESTING.most + 1):
        containers = {id(item): item for item in level if isinstance(item, Mapping | list | tuple)}.values()
        if not containers:
            return
        level = [item for held in containers for item in (held.values() if isinstance(held, Mapping) else held)]
    raise DATA_NESTING.refusal(subject)
