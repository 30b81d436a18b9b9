#!/usr/bin/env bash
# Runs the ops of ops.py through pyatc and through @ge.jit. Files and graph dumps go to the current folder.
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
python=${PYTHON:-python3}
export DUMP_GE_GRAPH=${DUMP_GE_GRAPH:-2}

"$python" "$here/model.py"
ASCEND_GE_PY_PASS_PATH="$here/ops.py" DUMP_GRAPH_PATH=dumps/pyatc \
    "$python" -m ge.cli.atc --model=spiking.onnx --framework=5 --output=spiking --soc_version=Ascend910B1
# The .om file holds the ops, so it needs no plug-in.
"$python" -m ge.cli run spiking.om current.npy --output results --output_dirname om --outfmt NPY
ASCEND_GE_PY_PASS_PATH="$here/ops.py" DUMP_GRAPH_PATH=dumps/jit "$python" "$here/traced.py"
