"""Compile an Add model, or a bundle of an Add and a Mul model, to an .om file."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable
from typing import Any

import ge
from ge import offline_compile
from ge.es_api import GraphBuilder
from ge.es_api import es_all as es


def binary_graph(name: str, op: Callable[..., Any]) -> ge.Graph:
    builder = GraphBuilder(name)
    x = builder.create_input(0, name="x", dtype=ge.DataType.DT_FLOAT, shape=[2, 3])
    y = builder.create_input(1, name="y", dtype=ge.DataType.DT_FLOAT, shape=[2, 3])
    return builder.build([op(x, y)])


def build(path: str, soc_version: str, is_bundle: bool) -> None:
    offline_compile.build_initialize({"ge.socVersion": soc_version})
    try:
        add = binary_graph("add", es.Add)
        if is_bundle:
            graphs = [offline_compile.GraphWithOptions(graph) for graph in (add, binary_graph("mul", es.Mul))]
            offline_compile.bundle_save_model(path, offline_compile.bundle_build_model(graphs))
        else:
            offline_compile.save_model(path, offline_compile.build_model(add, {"input_format": "ND"}))
    finally:
        offline_compile.build_finalize()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path")
    parser.add_argument("--soc-version", default="Ascend910B1")
    parser.add_argument("--bundle", action="store_true")
    options = parser.parse_args()
    try:
        build(options.path, options.soc_version, options.bundle)
    except ge.GEError as error:
        sys.exit(f"[Error] {error}")
    print(f"[Info] built {options.path} for {options.soc_version}")


if __name__ == "__main__":
    main()
