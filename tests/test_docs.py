import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/tracing.md",
        "docs/models.md",
        "docs/onnx.md",
        "docs/precision.md",
        "docs/sessions.md",
        "docs/custom_ops.md",
        "docs/passes.md",
    ],
)
def test_the_examples_run(page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert blocks
    exec(compile("\n".join(blocks), page, "exec"), {"__name__": "example"})
