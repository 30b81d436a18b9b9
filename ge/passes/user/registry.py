"""Which passes users have registered, and at which stage each runs."""

from __future__ import annotations

import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ge.errors import ArgumentError
from ge.support import plugins


class PassStage(enum.Enum):
    # The numbers are also those of the C++ SDK.
    BEFORE_INFER_SHAPE = 1  # on the graph as it was traced or imported
    AFTER_INFER_SHAPE = 2  # after the options' changes to inputs and outputs, and after constant folding


@dataclass(frozen=True, eq=False)
class Registration:
    cls: Any  # a subclass of FusionBasePass
    name: str
    stage: PassStage
    plugin: str | None = None  # the file that registered it
    is_implicit: bool = False  # whether it was registered without a decorator


def _forget(matches: Callable[[Registration], bool]) -> None:
    with plugins.lock:
        plugins.shared.passes = [item for item in plugins.shared.passes if not matches(item)]
        plugins.invalidate()


def _register(new: Registration) -> None:
    def is_replaced(old: Registration) -> bool:
        if old.is_implicit:
            return old.cls is new.cls
        return old.name == new.name and not old.plugin and not new.plugin  # as when a notebook's cell runs again

    with plugins.lock:
        _forget(is_replaced)
        plugins.shared.passes.append(new)
        plugins.on_unload(lambda: _forget(lambda item: item is new))


def note_subclass(cls: Any) -> None:
    """Register a pass that a plug-in file defines, since those need no decorator."""
    if (plugin := plugins.loading()) is not None and cls._source.file == plugin:
        _register(Registration(cls, cls.__name__, PassStage.BEFORE_INFER_SHAPE, plugin, is_implicit=True))


def check_pass(cls: Any) -> None:
    if not isinstance(cls, type) or not hasattr(cls, "_lacks"):
        remedy = "Give a subclass of PatternFusionPass, DecomposePass or FusionBasePass."
        raise ArgumentError(f"{getattr(cls, '__name__', cls)} is not the class of a pass", remedy)
    if missing := cls._lacks():
        source = cls._source  # type: ignore[attr-defined]
        place = f" ({source.file}, line {source.line})" if source else ""
        raise ArgumentError(f"pass {cls.__name__}{place} does not define {missing}", "Define it.", source)


def register_fusion_pass(name: Any = None, stage: PassStage = PassStage.BEFORE_INFER_SHAPE) -> Any:
    """A class decorator, after which the pass runs in every compilation. `name` is by default that of the class.

    A pass takes the place of an earlier one of the same name.
    """
    if isinstance(name, type):
        return register_fusion_pass(stage=stage)(name)
    if name is not None and (not isinstance(name, str) or not name.strip()):
        raise ArgumentError(f"the name of a pass cannot be {name!r}", "Use a string that is not empty.")
    if not isinstance(stage, PassStage):
        raise ArgumentError(f"{stage!r} is not a stage", f"Use {' or '.join(map(str, PassStage))}.")

    def decorate(cls: type) -> type:
        check_pass(cls)
        _register(Registration(cls, name or cls.__name__, stage, plugins.loading()))
        return cls

    return decorate


def unregister_fusion_pass(name: str) -> None:
    """Undo `register_fusion_pass`."""
    with plugins.lock:
        if all(item.name != name for item in plugins.shared.passes):
            raise ArgumentError(f"no pass named {name!r} is registered")
        _forget(lambda item: item.name == name)
