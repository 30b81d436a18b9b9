"""The kernels that a card runs as one task, though fusion leaves them apart."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from ge.codegen.loopir.terms import Dot, Fold
from ge.codegen.schedule.steps import Buffer, Launch
from ge.device.ascend.soc import Core
from ge.device.ascend.work import Work
from ge.model.estimate.ge_ops import GeOps


def hosts(launches: Sequence[Launch], ops: GeOps, core: Core) -> dict[Launch, Launch]:
    """For each launch, the one in whose task it runs: itself, or a later one.

    The kernels of a flash attention join its last. AIPP joins the kernel that reads the image, and a grouped
    convolution the one that puts its groups side by side.
    """
    found: dict[Launch, Launch] = {}
    last_of_op: dict[str, Launch] = {}
    readers: defaultdict[Buffer, list[Launch]] = defaultdict(list)
    for launch in reversed(launches):
        host, name = launch, launch.names[0]
        if core.has_flash_attention and name in ops.attentions:
            host = last_of_op.setdefault(name, launch)
        elif len(stores := {store.address.buffer.root for store in launch.kernel.stores}) == 1:
            users = readers[stores.pop()]
            if len(users) == 1 and (is_aipp(launch, ops) or _finishes_groups(users[0], launch, ops)):
                host = found[users[0]]
        found[launch] = host
        for buffer in {load.buffer.root for load in launch.kernel.loads}:
            readers[buffer].append(launch)
    return found


def is_aipp(launch: Launch, ops: GeOps) -> bool:
    return not ops.preprocessors.isdisjoint(launch.names) and not launch.kernel.find(Fold)


def _finishes_groups(user: Launch, launch: Launch, ops: GeOps) -> bool:
    name = launch.names[0]
    is_epilogue = name in user.names and ops.moves.isdisjoint(user.names) and not user.kernel.find(Fold)
    return name in ops.grouped_convolutions and is_epilogue and bool(launch.kernel.find(Dot))


def joined(parts: Sequence[Work]) -> Work:
    """One task that does the work of all, and keeps what they pass to each other out of memory."""
    read = {access.buffer for part in parts[1:] for access in part.reads}
    passed = {a.buffer for part in parts[:-1] for a in part.writes if a.kind == "workspace"} & read
    products = [part for part in parts if part.product]
    product = products[0].product if products else None
    if product and product.flops:  # attention's second product has as many scores as the first, and so deepens it
        depth = sum(part.product.flops for part in products if part.product) * product.k // product.flops
        product = product._replace(k=depth, channels=depth if len(products) > 1 else product.channels)
    return Work(
        tuple(dict.fromkeys(name for part in (*products, *reversed(parts)) for name in part.ops)),
        "cube" if product else "vector",
        tuple(access for part in parts for access in part.reads if access.buffer not in passed),
        tuple(access for part in parts for access in part.writes if access.buffer not in passed),
        product,
        sum(part.vector_flops for part in parts),
        sum(part.vector_bytes for part in parts),
        parts[-1].row_bytes,
        parts[-1].copies,
    )
