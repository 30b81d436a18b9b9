import os
import subprocess
import sys

from ge.cli.main import main
from ge.ops.core import custom
from ge.support import plugins

OPS = '''
    from _factors import FACTOR
    plugins_seen = []
    ge.support.plugins.on_unload(lambda: plugins_seen.append("unloaded"))

    @ge.custom_op(onnx="com.example::Scale")
    def Scale(x, *, by=FACTOR, limit=np.inf):
        """Scales by \\\\ and \\"\\"\\" stay text."""
        assert plugins_seen == ["unloaded"]  # as passes are
        return np.minimum(x * by, limit)

    @ge.custom_kernel
    def Previous(x, y):
        for k in range(1, len(x)):
            y[k] = x[k - 1]
'''
USE = """
import numpy as np, ge, es_all
from es_all import *
assert es_all.Scale is ge.es_api.es_all.Scale and ge.ops.core.custom.bound_to("com.example", "Scale") is Scale
print(Previous(Scale(Relu(np.array([-1, 2, 5], np.float32)))).tolist())
"""


def test_the_wheel_installs_offline_and_needs_no_plugin(plugin, tmp_path, capsys):
    def build():
        assert main(["gen-es", "--output", str(tmp_path / "dist")]) == 0
        output = capsys.readouterr().out
        assert "Custom ops: Scale, Previous" in output
        return output.split()[-1]

    files = [plugin(OPS), plugin("FACTOR = 2.0", "_factors.py")]
    loaded, first = custom.defined(), build()
    assert build() == first and custom.defined() == loaded
    plugin("FACTOR = 3.0", "_factors.py")
    wheel = build()
    assert wheel != first  # or pip would keep the installed one
    for file in files:
        file.unlink()

    site = tmp_path / "site"
    pip = [sys.executable, "-m", "pip", "--isolated", "--disable-pip-version-check", "install", "--no-index"]
    subprocess.run([*pip, "--no-deps", "--no-compile", "--target", site, wheel], check=True, capture_output=True)
    environment = {key: value for key, value in os.environ.items() if key != plugins.VARIABLE}
    environment["PYTHONPATH"] = os.pathsep.join([str(site), *sys.path])
    done = subprocess.run([sys.executable, "-c", USE], env=environment, capture_output=True, text=True, cwd=site)
    assert done.stdout == "[0.0, 0.0, 6.0]\n", done.stderr
    stub = (site / "es_all/__init__.pyi").read_text()
    compile(stub, "stub", "exec")
    assert "def Scale(x: TensorLike, *, by: float = 3.0, limit: float = ...) -> Result:" in stub


def test_a_bad_plugin_leaves_no_wheel(tmp_path, capsys):
    (tmp_path / "bad.py").write_text("\n1 / 0\n")
    for name, cause in ("bad.py", "bad.py, line 2"), ("missing.py", "does not exist"):
        assert main(["gen-es", str(tmp_path / name), "-o", str(tmp_path / "dist")]) == 1
        assert cause in capsys.readouterr().err and not (tmp_path / "dist").exists()
