"""Loading the files of passes and custom ops that ASCEND_GE_PY_PASS_PATH names, and again whenever they change.

Plug-ins may import and use each other, so a change to any of them unloads and runs them all. A registry that is given
a definition calls `on_unload` with the way to forget it.

Installed libraries of C++ passes are watched here too, but only read: `ge.passes.user.cpp` loads them.
"""

from __future__ import annotations

import itertools
import linecache
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from types import ModuleType
from typing import Any

from ge.errors import GEError, MissingFileError, ModelFileError, PluginError, Source, is_library_file
from ge.support import folders, locks
from ge.support import log as logging
from ge.support.log import log

VARIABLE = "ASCEND_GE_PY_PASS_PATH"
_REMEDY = f"Correct {VARIABLE}."
_UNREADABLE = "Check its permissions."

# Every call of a `ge.jit` function asks whether the variable is set. A miss in `os.environ` itself raises and catches
# two exceptions, which takes twenty times as long as one in the dict behind it.
_ENVIRONMENT, _KEY = os.environ._data, os.environ.encodekey(VARIABLE)  # type: ignore[attr-defined]

lock = locks.new()  # held while plug-ins load, so whoever holds it sees all their definitions or none
_versions = itertools.count()  # none repeats, even when `shared` is replaced


@dataclass
class Plugins:
    """All that users have added to this process, from plug-in files or directly. Change it only under `lock`."""

    passes: list[Any] = field(default_factory=list)  # of `ge.passes.user.registry`, oldest first
    ops: dict[str, Any] = field(default_factory=dict)  # of `ge.ops.core.custom`, oldest first
    loaded: _Importer | None = None
    setting: str = ""  # of the variable, when its folders were last checked for yielding something
    libraries: dict[str, bytes] | None = None  # the contents of each; None until there has been one
    idle_folders: set[str] = field(default_factory=set)  # for libraries, but with other files only; each warns once
    version: int = field(default_factory=lambda: next(_versions))


shared = Plugins()


def refresh() -> int:
    """Bring the loaded plug-ins up to date. The result changes whenever what was compiled before may be stale."""
    with lock:
        if loading() is None:  # a plug-in may compile something itself
            _read_libraries()
            _reload_if_changed()
        return shared.version


def refresh_if_used() -> int:
    """`refresh` for every call of a compiled function. It costs a process that has had no plug-in no system call."""
    is_used = shared.loaded is not None or shared.libraries is not None or _KEY in _ENVIRONMENT
    return refresh() if is_used else shared.version


def affect_models() -> bool:
    """Whether users' code takes part in compiling an ONNX model. Only a pass could bring in an op that is not bound."""
    with lock:
        refresh()
        is_bound = any(op.onnx_types for op in shared.ops.values())
        return bool(is_bound or shared.passes or shared.libraries or loading() is not None)


def invalidate() -> None:
    """Say that a definition has changed, so that `ge.jit` functions compile again."""
    with lock:
        shared.version = next(_versions)


def loading() -> str | None:
    """The plug-in file that this thread is running, if it is running one."""
    with lock:
        return shared.loaded.running[-1] if shared.loaded and shared.loaded.running else None


def on_unload(action: Callable[[], object]) -> None:
    """Run `action` when the plug-in that is being loaded is edited or removed, or fails. Outside one, do nothing."""
    with lock:
        if shared.loaded and shared.loaded.running:
            shared.loaded.undo.callback(action)


@contextmanager
def blamed(culprit: str, definition: Source | None = None) -> Iterator[None]:
    """Turn whatever a user's code raises into an error that names `culprit`, and the file and line at fault.

    The fault is put down to `definition` if it shows only once that code has returned.
    """
    try:
        yield
    except (PluginError, BrokenPipeError):
        raise
    except (Exception, SystemExit) as error:
        raise _failure(culprit, error, definition) from error


def _failure(culprit: str, error: BaseException, definition: Source | None) -> PluginError:
    frames = [
        Source(frame.f_code.co_filename, line, frame.f_code.co_name)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not is_library_file(frame.f_code.co_filename)
    ]
    # The last line of the file that ge called is the one to correct, rather than one of a library that it calls.
    own = {*(frame.file for frame in frames[:1]), *(shared.loaded.contents if shared.loaded else ())}
    source = next((frame for frame in reversed(frames) if frame.file in own), None)
    cause, remedy = f"{type(error).__name__}: {error}".removesuffix(": "), ""
    if isinstance(error, SyntaxError) and error.filename and error.filename in own:
        source, cause = Source(error.filename, error.lineno or 1, "<module>"), f"{type(error).__name__}: {error.msg}"
    elif isinstance(error, GEError):
        cause, remedy = error.headline, error.remedy
        if not source and definition and error.source and error.source.file == definition.file:
            source = error.source
    source = source or definition
    place = f" in {source.file}, line {source.line}" if source else ""
    return PluginError(f"{culprit} failed{place}: {cause}", remedy, source)


def is_loaded(file: str) -> bool:
    with lock:
        return shared.loaded is not None and file in shared.loaded.contents


@contextmanager
def loaded_temporarily(files: Sequence[str]) -> Iterator[Mapping[str, bytes]]:
    """Load other plug-ins for a moment, leaving the listed ones as they are. It gives the text of each file run."""
    with lock:
        listed, shared.loaded = shared.loaded, _Importer(files)
        own = {id(module) for module in listed._modules.values()} if listed else set()
        hidden = {name: sys.modules.pop(name) for name, module in list(sys.modules.items()) if id(module) in own}
        try:
            shared.loaded.load()
            shared.loaded.running.append("")  # so that nothing refreshes
            yield shared.loaded.contents
        finally:
            shared.loaded.undo.close()
            shared.loaded = listed
            sys.modules.update(hidden)


def _read_libraries() -> None:
    vendors = os.path.join(folders.ascend_home(), "opp", "vendors")
    libraries = {}
    for folder in (os.path.join(vendor, "custom_fusion_passes") for vendor in _paths_in(vendors)):
        paths = _files_in(folder, ".so")
        libraries.update({path: _read(path) for path in paths})
        if not paths and folder not in shared.idle_folders and _files_in(folder, ""):
            shared.idle_folders.add(folder)
            logging.configure()
            log.warning("the plug-in folder %s yields no pass: only files that end in .so are loaded", folder)
    if libraries != (shared.libraries or {}):
        shared.libraries = libraries
        invalidate()


def _reload_if_changed() -> None:
    files, setting = listed_files(), os.environ.get(VARIABLE, "")
    is_current = shared.loaded.is_current(files) if shared.loaded else not files
    if not is_current:
        _reload(files)
    if not is_current or setting != shared.setting:
        shared.setting = setting
        _warn_of_idle_folders()


def _warn_of_idle_folders() -> None:
    for folder in dict.fromkeys(filter(os.path.isdir, _entries())):
        if not shared.loaded or folder not in shared.loaded.yielding_folders:
            hint = ". C++ passes are not loaded from there: use `make install`" if _files_in(folder, ".so") else ""
            logging.configure()
            log.warning("the plug-in folder %s yields no pass and no custom op%s", folder, hint)


def _reload(files: Sequence[str]) -> None:
    unload()
    if files:
        logging.configure()
        shared.loaded = _Importer(files)
        try:
            shared.loaded.load()
        except BaseException:
            unload()
            raise


def unload() -> None:
    """Forget the loaded files, and all that they defined."""
    if shared.loaded:
        shared.loaded.undo.close()
    invalidate()
    shared.loaded = None


def _forget_interrupted_loading() -> None:
    """Undo a loading whose thread a fork has left behind."""
    if shared.loaded and shared.loaded.running and not lock._is_owned():  # type: ignore[attr-defined]
        sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not shared.loaded]
        unload()


os.register_at_fork(after_in_child=_forget_interrupted_loading)


def _entries(given: Sequence[str] = ()) -> list[str]:
    entries = given or filter(None, map(str.strip, os.environ.get(VARIABLE, "").split(os.pathsep)))
    return [os.path.abspath(os.path.expanduser(entry)) for entry in entries]


def listed_files(entries: Sequence[str] = ()) -> list[str]:
    """The plug-in files that `entries` name, or without any, that the variable does."""
    files, remedy = [], "Check the path." if entries else _REMEDY
    for path in _entries(entries):
        if os.path.isdir(path):
            files += _files_in(path, ".py")
        elif not os.path.exists(path):
            raise MissingFileError(f"the plug-in {path} does not exist", remedy)
        elif not (os.path.isfile(path) and path.lower().endswith(".py")):
            raise PluginError(f"the plug-in {path} is neither a .py file nor a folder", remedy)
        else:
            files.append(path)
    return files


def _paths_in(folder: str) -> list[str]:
    try:
        names = sorted(os.listdir(folder)) if os.path.isdir(folder) else []
    except OSError as error:
        raise ModelFileError(f"the plug-in folder {folder} cannot be read: {error.strerror}", _UNREADABLE) from None
    return [os.path.join(folder, name) for name in names]


def _files_in(folder: str, suffix: str) -> list[str]:
    paths = (path for path in _paths_in(folder) if path.lower().endswith(suffix))
    paths = (path for path in paths if os.path.basename(path)[0] not in "._")
    script = os.path.abspath(getattr(sys.modules.get("__main__"), "__file__", None) or "")  # it is running already
    return [path for path in paths if path != script and os.path.isfile(path)]


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError as error:
        raise ModelFileError(f"the plug-in {path} cannot be read: {error.strerror}", _UNREADABLE) from None


class _Importer(Loader):
    """Runs the listed files once. It also imports the modules that lie beside them, so as to watch those too.

    Files are run from their text and compared by it. Bytecode caches and timestamps both miss a quick edit.
    """

    def __init__(self, files: Sequence[str]) -> None:
        self.files = files
        self.contents: dict[str, bytes] = {}
        self.running: list[str] = []
        self.undo = ExitStack()
        self.yielding_folders: set[str] = set()  # with a file that has defined a pass or an op
        self._folders = list(dict.fromkeys(map(os.path.dirname, files)))
        self._modules: dict[str, ModuleType] = {}  # by real path, since a file runs once however it is reached

    def is_current(self, files: Sequence[str]) -> bool:
        try:
            return files == self.files and all(_read(path) == text for path, text in self.contents.items())
        except ModelFileError:
            return False

    def load(self) -> None:
        self._thread = threading.get_ident()
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)
        PathFinder.invalidate_caches()
        try:
            for position, path in enumerate(self.files):
                spec = spec_from_file_location(f"_ge_plugin_{position}", path, loader=self)
                assert spec
                module = sys.modules[spec.name] = module_from_spec(spec)
                self.exec_module(module)
        finally:
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        package = sys.modules.get(name.rpartition(".")[0])
        if threading.get_ident() != self._thread or (package and package not in self._modules.values()):
            return None
        spec = PathFinder.find_spec(name, path or [*sys.path, *self._folders])
        if spec is None or spec.origin is None or not isinstance(spec.loader, SourceFileLoader):
            return None
        home = os.path.dirname(next(iter(spec.submodule_search_locations or ()), spec.origin))
        if not package and os.path.abspath(home) not in self._folders:
            return None
        spec.loader = self
        return spec

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        self.undo.callback(sys.modules.pop, spec.name, None)
        return self._modules.get(os.path.realpath(str(spec.origin)))

    def exec_module(self, module: ModuleType) -> None:
        path = str(module.__file__)
        if os.path.realpath(path) in self._modules:
            return
        self._modules[os.path.realpath(path)] = module
        self.contents[path] = _read(path)
        linecache.cache.pop(path, None)
        log.info("loading the plug-in %s", path)
        self.running.append(path)
        before = [*shared.passes, *shared.ops.values()]
        try:
            with blamed(f"the plug-in {os.path.basename(path)}"):
                exec(compile(self.contents[path], path, "exec", dont_inherit=True), vars(module))
        finally:
            self.running.pop()
        if before != [*shared.passes, *shared.ops.values()]:
            self.yielding_folders.add(os.path.dirname(path))
