"""`import ge` loads nothing until it is used, and every part then works without the others having been imported."""

import subprocess
import sys
import textwrap

import numpy as np

import ge


def run(script):
    subprocess.run([sys.executable, "-c", textwrap.dedent(script)], check=True)


def test_importing_ge_loads_nothing_else():
    run("""
        import sys, ge
        assert not {"ml_dtypes", "numba", "onnx", "ge.ops"} & sys.modules.keys()
        assert "jit" in dir(ge) and not hasattr(ge, "nothing") and not hasattr(ge, "no.such")
        assert ge.DataType.DT_FLOAT.dtype == "float32" and ge.errors.GEError is ge.GEError
        assert "ml_dtypes" not in sys.modules
        assert ge.graph.dtypes.as_dtype("bfloat16") == ge.DataType.DT_BF16.dtype
    """)


def test_a_builders_tensors_know_numpy():
    run("""
        import numpy as np
        from ge.es_api import GraphBuilder
        assert np.sin(GraphBuilder("g").create_input(name="x", shape=[2, 3])).T.sum(0).shape == (2,)
    """)


def test_threads_may_be_the_first_to_ask():
    run("""
        from concurrent.futures import ThreadPoolExecutor
        import ge
        with ThreadPoolExecutor(len(ge.__all__)) as threads:
            assert all(threads.map(lambda name: getattr(ge, name), ge.__all__))
    """)


def test_a_stored_model_finds_the_routines_that_the_ops_define(tmp_path):
    ge.jit(lambda x: np.linalg.eigvalsh(x)).compile(np.eye(40)).save(tmp_path / "m.om")
    run(f"""
        import numpy as np, ge
        assert (ge.load({str(tmp_path / "m.om")!r}).run([2 * np.eye(40)])[0] == 2).all()
    """)
