"""`InferenceSession`: a compiled `Model` behind ONNX Runtime's interface."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ge.device.host import MAX_THREADS
from ge.errors import GEError, ShapeError
from ge.frontends import formats
from ge.graph import Array
from ge.graph.names import listed
from ge.model import files
from ge.model.model import Model
from ge.model.serialized import Serialized
from ge.model_cache import CachedCases
from ge.onnxruntime import errors
from ge.onnxruntime.options import RunOptions, SessionOptions
from ge.onnxruntime.signature import Input, ModelMetadata, NodeArg, output_shape
from ge.onnxruntime.values import IOBinding, OrtValue
from ge.options import Options
from ge.support import locks

PROVIDER = "CPUExecutionProvider"

Providers = Sequence[str | tuple[str, Mapping[str, Any]]] | None
Names = Sequence[str] | None


class InferenceSession:
    """Compiles an ONNX model, or loads it from the model cache. Any number of threads may run it."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise TypeError(f"a model cannot be loaded from a {type(path_or_bytes).__name__}: pass a path or bytes")
        self._options = options = sess_options or SessionOptions()
        # Packages that wrap a session read this.
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        self._threads = min(max(options.intra_op_num_threads, 0), MAX_THREADS)
        self._constants = {name: value.numpy() for name, value in options.initializers.items()}
        self._models: dict[tuple[Any, ...], Model] = {}  # by the ranks that the file leaves open, and what is fed
        self._lock = locks.new()
        self.set_providers(providers)
        if options.enable_profiling:
            warnings.warn("enable_profiling is ignored: use the command `ge profile`", stacklevel=2)
        try:
            source = formats.serialized(path_or_bytes)
            metadata, declared = self._open(source)
            if options.optimized_model_filepath:
                _save(source, options.optimized_model_filepath)
        except GEError as error:
            raise errors.translated(error, errors.IN_LOADING) from error
        self._metadata = ModelMetadata.of(declared, metadata)
        self._required, self._optional = (
            {name: Input(name, kind, shape, options.fixed_sizes) for name, kind, shape in declared[side]}
            for side in ("inputs", "overridable")
        )
        self._inputs = self._required | self._optional
        self._unranked = [name for name, item in self._required.items() if not item.has_rank]
        self._plain = None if self._constants else self._models.get(())
        self._source = source if self._optional or self._unranked else None  # for the models that feeds may yet need
        found = {spec.name: spec for model in self._models.values() for spec in model.outputs}
        self._outputs = [
            NodeArg(name, kind, output_shape(shape, found.get(name) if "seq(" not in kind else None, self.get_inputs()))
            for name, kind, shape in declared["outputs"]
        ]
        self._positions = {output.name: position for position, output in enumerate(self._outputs)}

    def _open(self, source: Serialized) -> tuple[Mapping[str, str], Mapping[str, Any]]:
        """Compile the model, unless a feed has to give the rank of an input first. Gives what its file declares."""
        try:
            model = self._models[()] = self._compile(source, {}, ())
        except ShapeError:
            with locks.importing():
                from ge.frontends.onnx.files import load
            file = load(source._replace(fed=tuple(self._constants)))
            if all(shape is not None for _, _, shape in file.declared["inputs"]):
                raise
            return file.metadata, file.declared
        return model.metadata, model.interface.declared

    def _compile(self, source: Serialized, ranks: Mapping[str, int], fed: Sequence[str]) -> Model:
        options = Options(input_shape={name: (-1,) * rank for name, rank in ranks.items()})
        cases = CachedCases(source._replace(fed=tuple(sorted({*self._constants, *fed}))), options)
        cases.threads = self._threads
        return cases.model()

    def _model_for(self, arrays: Mapping[str, Array]) -> Model:
        ranks = {name: arrays[name].ndim for name in self._unranked}
        fed = [name for name in self._optional if name in arrays]
        with self._lock:
            if (key := (*ranks.values(), *fed)) not in self._models:
                assert self._source
                self._models[key] = self._compile(self._source, ranks, fed)
            return self._models[key]

    # Running

    def run(
        self, output_names: Names, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        """The outputs of these names, or else all of them."""
        if input_feed.keys() != self._required.keys():
            self._check_names(input_feed)
        arrays = {name: self._inputs[name].checked(given) for name, given in input_feed.items()}
        positions = self._positions_of(output_names) if output_names else None
        if run_options and run_options.terminate:
            raise errors.Fail.saying("the run was not started, since its terminate flag is set")
        try:
            if self._plain and len(arrays) == len(self._required):
                results = self._plain.run(arrays)
            else:
                results = self._model_for(arrays).run(self._constants | arrays)
        except GEError as error:
            raise errors.translated(error, errors.IN_RUNNING) from error
        return results if positions is None else [results[position] for position in positions]

    def _check_names(self, feed: Mapping[str, Any]) -> None:
        if missing := [name for name in self._required if name not in feed]:
            raise ValueError(f"Required inputs ({missing}) are missing: the feed has {list(feed)}")
        if unknown := [name for name in feed if name not in self._inputs]:
            cause = f"Invalid input name: {unknown[0]}. The inputs are {listed(list(self._inputs))}."
            raise errors.InvalidArgument.saying(cause)

    def _positions_of(self, names: Sequence[str]) -> list[int]:
        if isinstance(names, str):
            raise TypeError(f"output_names is the text {names!r}: pass a list of names, or None")
        try:
            return [self._positions[name] for name in names]
        except KeyError as error:
            cause = f"Invalid output name: {error.args[0]}. The outputs are {listed(list(self._positions))}."
            raise errors.InvalidArgument.saying(cause) from None

    def run_with_ort_values(
        self, output_names: Names, input_dict_ort_values: Mapping[str, OrtValue], run_options: RunOptions | None = None
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def run_async(
        self,
        output_names: Names,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Run on another thread, which calls `callback(outputs, user_data, the text of any error)`."""
        self._check_names(feed := dict(input_feed))

        def work() -> None:
            try:
                results, failure = self.run(output_names, feed, run_options), ""
            except Exception as error:
                results, failure = [], str(error)
            callback(results, user_data, failure)

        threading.Thread(target=work, name="ge-run-async").start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        if not iobinding.outputs:
            raise RuntimeError("no output is bound")
        try:
            results = self.run(list(iobinding.outputs), iobinding.inputs, run_options)
        except (errors.Status, ValueError) as error:  # ONNX Runtime gives them all this one class here
            raise RuntimeError(f"Error in execution: {error}") from error
        iobinding.deliver(results)

    # Describing

    def get_inputs(self) -> list[NodeArg]:
        return [item.arg for item in self._required.values()]

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [item.arg for item in self._optional.values()]

    def get_modelmeta(self) -> ModelMetadata:
        return self._metadata

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return [PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {PROVIDER: {}}

    def set_providers(self, providers: Providers = None, provider_options: Any = None) -> None:
        """As in ONNX Runtime, a provider that is not available is passed over with a warning."""
        for given in [providers] if isinstance(providers, str) else providers or ():
            if (name := given[0] if isinstance(given, tuple) else given) != PROVIDER:
                warnings.warn(f"the provider {name!r} is not available: ge has only {PROVIDER}", stacklevel=3)

    def enable_fallback(self) -> None:
        """There is no other provider to fall back on."""

    disable_fallback = enable_fallback

    def end_profiling(self) -> str:
        """No file is written, so there is no name to give."""
        return ""


def _save(source: Serialized, given: files.PathLike) -> None:
    path = files.as_path(given)
    if source.path is None or source.path.parent.resolve() != path.parent.resolve():
        for location, contents in source.external.contents.items():
            files.make_folder((path.parent / location).parent)
            files.write_atomically(path.parent / location, [contents.data])
    files.write_atomically(path, [source.data])
