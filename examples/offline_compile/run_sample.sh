#!/usr/bin/env bash
# Builds offline models with ge.offline_compile, and runs them with acl.
set -euo pipefail

usage() {
    cat <<'END'
Usage: run_sample.sh [--soc-version SOC] [-t TARGET]

  --soc-version SOC   the chip to build for and to emulate (default: $GE_SOC_VERSION, or Ascend910B1)
  -t, --target TARGET
      sample_and_run_python          build_model, then run_infer (the default)
      sample_and_run_bundle_python   build_bundle_model, then run_bundle_infer
      build_model                    write add_sample.om
      run_infer                      run it, and check the result against NumPy
      build_bundle_model             write bundle_sample.om, which holds an Add and a Mul model
      run_bundle_infer               run both, and check the results against NumPy

PYTHON names the interpreter (default: the checkout's .venv, or python3).
OUTPUT_DIR names the folder for the models (default: output/ beside this script).
END
}

refuse() {
    echo "[Error] $1" >&2
    usage >&2
    exit 2
}

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
soc=${GE_SOC_VERSION:-Ascend910B1}
target=sample_and_run_python

while (($#)); do
    case $1 in
        -h | --help) usage && exit ;;
        --soc-version=* | --target=*) set -- "${1%%=*}" "${1#*=}" "${@:2}" && continue ;;
        --soc-version) soc=${2:-} ;;
        -t | --target) target=${2:-} ;;
        *) refuse "unknown argument $1" ;;
    esac
    [[ -n ${2:-} ]] || refuse "$1 needs a value"
    shift 2
done

case $target in
    sample_and_run_python) steps=(build_model run_infer) ;;
    sample_and_run_bundle_python) steps=(build_bundle_model run_bundle_infer) ;;
    build_model | run_infer | build_bundle_model | run_bundle_infer) steps=("$target") ;;
    *) refuse "unknown target $target" ;;
esac

if [[ -z ${PYTHON:-} ]]; then
    PYTHON=$here/../../.venv/bin/python
    [[ -x $PYTHON ]] || PYTHON=python3
fi
if ! "$PYTHON" -c 'import importlib.util, sys; sys.exit(not importlib.util.find_spec("ge"))'; then
    echo "[Error] $PYTHON cannot import ge. Run 'make demo' in the checkout, or set PYTHON." >&2
    exit 1
fi

output=${OUTPUT_DIR:-$here/output}
mkdir -p "$output"
export GE_SOC_VERSION=$soc
for step in "${steps[@]}"; do
    case $step in
        build_model) "$PYTHON" "$here/build.py" --soc-version "$soc" "$output/add_sample.om" ;;
        build_bundle_model) "$PYTHON" "$here/build.py" --soc-version "$soc" --bundle "$output/bundle_sample.om" ;;
        run_infer) "$PYTHON" "$here/infer.py" "$output/add_sample.om" ;;
        run_bundle_infer) "$PYTHON" "$here/infer.py" --bundle "$output/bundle_sample.om" ;;
    esac
done
echo "[Success] sample execution successful"
