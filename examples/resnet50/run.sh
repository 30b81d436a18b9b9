#!/usr/bin/env bash
# ResNet-50 from its published weights to a photo's top five classes: ONNX, then atc, then pyACL.
set -euo pipefail

if [[ $# -gt 1 || ${1:-} == -* ]]; then
    cat <<'END'
Usage: run.sh [PHOTO]

The default photo is scikit-image's cat.
PYTHON names the interpreter (default: the checkout's .venv, or python3).
OUTPUT_DIR names the folder for the models (default: output/ beside this script).
END
    [[ $1 == -h || $1 == --help ]] && exit || exit 2
fi
if [[ $# -eq 1 && ! -f $1 ]]; then
    echo "error: there is no photo $1" >&2
    exit 1
fi

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
if [[ -z ${PYTHON:-} ]]; then
    PYTHON=$here/../../.venv/bin/python
    [[ -x $PYTHON ]] || PYTHON=python3
fi
PATH=$("$PYTHON" -c 'import sysconfig; print(sysconfig.get_path("scripts"))'):$PATH # where its atc is
output=${OUTPUT_DIR:-$here/output}
mkdir -p "$output"

[[ -f $output/resnet50.onnx ]] || "$PYTHON" "$here/export.py" "$output/resnet50.onnx"

atc --model="$output/resnet50.onnx" --framework=5 --output="$output/resnet50" \
    --input_format=NCHW --input_shape="pixel_values:1,3,224,224" --soc_version="${GE_SOC_VERSION:-Ascend910B1}"

"$PYTHON" "$here/classify.py" --model "$output/resnet50.om" "$@"
