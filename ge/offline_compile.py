"""Building `.om` files from Python, with the calls of GE's offline interface."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

from ge import model_cache
from ge.errors import ArgumentError
from ge.model import files, om
from ge.model.model import Model
from ge.options import Options
from ge.options.names import by_flag_name

__all__ = [
    "GraphWithOptions",
    "build_finalize",
    "build_initialize",
    "build_model",
    "bundle_build_model",
    "bundle_save_model",
    "save_model",
]

_initialized = SimpleNamespace(options={})  # what `build_initialize` was given


class GraphWithOptions(NamedTuple):
    """One member of a bundle. `graph` is anything that `ge.compile` takes."""

    graph: Any
    options: Mapping[str, Any] | None = None


class Bundle(tuple[Model, ...]):
    """Models that are saved as one file."""


def build_initialize(options: Mapping[str, Any] | None = None) -> None:
    """Set the options of every model that is built until `build_finalize`. A model's own options override them."""
    named = by_flag_name(options)
    Options.parse(named)
    _initialized.options = named


def build_finalize() -> None:
    """Forget the options of `build_initialize`."""
    build_initialize()


def build_model(graph: Any, options: Mapping[str, Any] | None = None) -> Model:
    """Compile anything that `ge.compile` takes."""
    return model_cache.compile(graph, **(_initialized.options | by_flag_name(options)))


def bundle_build_model(graphs: Sequence[GraphWithOptions]) -> Bundle:
    """Compile several graphs for one file."""
    if not isinstance(graphs, list | tuple) or not graphs or not all(isinstance(g, GraphWithOptions) for g in graphs):
        raise ArgumentError("a bundle is built from a list of GraphWithOptions", "Pass [GraphWithOptions(graph), ...].")
    return Bundle(build_model(*member) for member in graphs)


def _with_suffix(path: files.PathLike) -> str:
    return os.fspath(files.as_path(path)).removesuffix(".om") + ".om"


def save_model(path: files.PathLike, model: Model) -> None:
    """Write `model` to `path`, with `.om` appended if it is missing."""
    if not isinstance(model, Model):
        remedy = "Use bundle_save_model." if isinstance(model, Bundle) else "Pass the result of build_model."
        raise ArgumentError(f"save_model takes a model, not a {type(model).__name__}", remedy)
    model.save(_with_suffix(path))


def bundle_save_model(path: files.PathLike, bundle: Sequence[Model]) -> None:
    """Write `bundle` to `path`, with `.om` appended if it is missing. Weights that its models share are stored once."""
    if not isinstance(bundle, list | tuple) or not bundle or not all(isinstance(model, Model) for model in bundle):
        remedy = "Use save_model." if isinstance(bundle, Model) else "Pass the result of bundle_build_model."
        raise ArgumentError(f"bundle_save_model takes a bundle, not this {type(bundle).__name__}", remedy)
    om.write([_with_suffix(path)], [model.saved_form() for model in bundle], is_bundle=True)
