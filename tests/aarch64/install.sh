#!/usr/bin/env bash
# Usage: install.sh FOLDER PYTHON
# Makes FOLDER/bin/CORE for three Arm cores: Debian's aarch64 Python under qemu-user, with the wheels that the tests need.
# It needs no root, and changes nothing outside FOLDER. PYTHON is a native one with pip.
set -euo pipefail
mkdir -p "$1"
folder=$(realpath "$1") native=$2 here=$(dirname "$(realpath "$0")")
rm -rf "$folder"/{apt,bin,cores,lib,root}
mkdir -p "$folder"/{apt/lists/partial,apt/archives/partial,bin,root}

# With lists of its own and nothing installed, apt fetches all that these packages need.
apt=(
    apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Dir::State::status=/dev/null
    -o Dir::State="$folder/apt" -o Dir::Cache="$folder/apt"
)
"${apt[@]}" update
"${apt[@]}" install --download-only --no-install-recommends python3 libstdc++6
for package in "$folder"/apt/archives/*.deb; do
    dpkg-deb --extract "$package" "$folder/root"
done
rm -r "$folder/apt"

# Usage: add_core NAME PART_NUMBER QEMU_CPU
add_core() {
    local prefix=$folder/cores/$1
    mkdir -p "$prefix/proc"
    ln -s "$folder"/root/{lib,usr} "$prefix"
    # QEMU before 8.2 shows the host's /proc/cpuinfo. LLVM finds no core's name in that, and ONNX Runtime crashes.
    for number in $(seq 0 $(($(nproc --all) - 1))); do
        printf '%s\t: %s\n' processor "$number" Features "fp asimd" "CPU implementer" 0x41 "CPU architecture" 8 \
            "CPU variant" 0x0 "CPU part" "$2" "CPU revision" 0
        echo
    done >"$prefix/proc/cpuinfo"
    # This script is `sys.executable`, so the processes that tests start are emulated too.
    printf '#!/usr/bin/env bash\nexec qemu-aarch64 -cpu %q -L %q -0 "$0" %q "$@"\n' \
        "$3" "$prefix" "$folder/root/usr/bin/python3" >"$folder/bin/$1"
    chmod +x "$folder/bin/$1"
}
add_core cortex-a72 0xd08 cortex-a72
add_core neoverse-n1 0xd0c neoverse-n1
add_core neoverse-v1 0xd40 max,pauth=off,sve-default-vector-length=32 # QEMU before 8.1 has no model of it
echo "home = $folder/root/usr/bin" >"$folder/pyvenv.cfg"

version=$(readlink "$folder/root/usr/bin/python3")
mapfile -t wanted < <("$native" -c '
import sys, tomllib
print(*tomllib.load(sys.stdin.buffer)["project"]["dependencies"], sep="\n")' <"$here/../../pyproject.toml")
platforms=(--platform=manylinux{2014,_2_{17..36}}_aarch64)
"$native" -m pip install -q --no-compile --no-warn-conflicts --only-binary=:all: "${platforms[@]}" --python-version="${version#python}" \
    --target="$folder/lib/$version/site-packages" "${wanted[@]}" pytest coverage hypothesis mpmath onnxruntime scipy

# Bytecode is the same for every CPU, and the emulator would take ten times as long to make it.
"$native" -m compileall -qq -x '/(tests?|tools|transformers)/' "$folder/lib" "$folder/root/usr/lib/$version"
