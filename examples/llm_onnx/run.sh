#!/usr/bin/env bash
# A language model from its published weights to an answer: ONNX, then atc, then pyACL.
set -euo pipefail

if [[ ${1:-} == -h || ${1:-} == --help ]]; then
    cat <<'END'
Usage: run.sh [PROMPT] [--max-tokens N]

MODEL names the Hugging Face model or folder (default: HuggingFaceTB/SmolLM2-135M-Instruct).
PYTHON names the interpreter (default: the checkout's .venv, or python3).
OUTPUT_DIR names the folder for the models (default: one for each model under output/ beside this script).
END
    exit
fi

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
if [[ -z ${PYTHON:-} ]]; then
    PYTHON=$here/../../.venv/bin/python
    [[ -x $PYTHON ]] || PYTHON=python3
fi
PATH=$("$PYTHON" -c 'import sysconfig; print(sysconfig.get_path("scripts"))'):$PATH # where its atc is
model=${MODEL:-HuggingFaceTB/SmolLM2-135M-Instruct}
output=${OUTPUT_DIR:-$here/output/$(basename "$model")}

[[ -f $output/model.onnx ]] || "$PYTHON" "$here/export.py" "$output" --model "$model"

# The file's batch and lengths stay open, so one offline model serves the prompt and every token after it.
[[ $output/model.om -nt $output/model.onnx ]] ||
    atc --model="$output/model.onnx" --framework=5 --output="$output/model" --soc_version="${GE_SOC_VERSION:-Ascend910B1}"

"$PYTHON" "$here/generate.py" "$output/model.om" "$@"
