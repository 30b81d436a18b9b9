"""Write add_zero.onnx and matmul_add.onnx, for the passes in plugins/ to work on.

usage: python examples/passes/models.py [FOLDER]
"""

import sys
from pathlib import Path

import onnx
import onnx.parser

HEADER = '<ir_version: 8, opset_import: ["" : 17]>'
MODELS = {
    "add_zero": """
        add_zero (float[2, 3] input_0) => (float[2, 3] y) <float zero = {0}> {
            sum = Add(input_0, zero)
            y = Relu(sum)
        }""",
    "matmul_add": """
        matmul_add (float[2, 3] a, float[3, 4] b, float[2, 4] c) => (float[2, 4] y) {
            product = MatMul(a, b)
            y = Add(product, c)
        }""",
}


def write(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in MODELS.items():
        onnx.save(onnx.parser.parse_model(HEADER + text), folder / f"{name}.onnx")


if __name__ == "__main__":
    write(Path(sys.argv[1] if len(sys.argv) > 1 else "."))
