"""`python -m ge.onnxruntime script.py`: run a program with ge in the place of ONNX Runtime."""

import argparse
import os
import runpy
import sys

from ge.onnxruntime import install


def main() -> None:
    parser = argparse.ArgumentParser("python -m ge.onnxruntime", description="Run a program with ge as onnxruntime.")
    parser.add_argument("-m", dest="is_module", action="store_true", help="PROGRAM is the name of a module")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="PROGRAM [ARGUMENT ...]")
    given = parser.parse_args()
    if not given.command:
        parser.error("give a script, or -m and a module")
    sys.argv, program = given.command, given.command[0]
    install()
    if given.is_module:
        runpy.run_module(program, run_name="__main__", alter_sys=True)
        return
    if not os.path.exists(program):
        parser.error(f"there is no file {program}")
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(program))
    runpy.run_path(program, run_name="__main__")


if __name__ == "__main__":
    main()
