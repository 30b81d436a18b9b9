import random
import re

import pytest

from tests.frontends.onnx.conformance import judge, plain_cases

PARTS = 32
REFUSED = r"test_image_decoder|test_dequantizepacked_empty$"


def check(cases):
    results = [judge(case) for case in cases]
    allowed = {True: ("refused",), False: ("passed", "excused")}
    assert results
    assert [r for r in results if r.outcome not in allowed[bool(re.match(REFUSED, r.name))]] == []
    return results


def test_a_sample_of_the_node_tests():
    check(random.Random(0).sample(plain_cases(), 40))


@pytest.mark.models
@pytest.mark.parametrize("part", range(PARTS))
def test_all_the_node_tests(part):
    results = check(plain_cases()[part::PARTS])
    assert sum(result.is_native for result in results) >= 0.85 * len(results)
