"""The cost model, the L2 cache and the timeline, on tasks that are written by hand."""

import pytest

from ge.device.ascend import cost, l2, soc, timeline
from ge.device.ascend.work import Access, Product, Work

SPLIT, JOINED = soc.lookup("910B2"), soc.lookup("310P3")


def product(m, n, k, batch=1, itemsize=2, **fields):
    return Work(("p",), "cube", product=Product(batch, m, n, k, k, itemsize, batch * m * k * itemsize), **fields)


def vector(nbytes, **fields):
    return Work(("v",), "vector", vector_bytes=nbytes, **fields)


def whole(buffer, size, kind="workspace"):
    return Access(buffer, size, size, kind)


def length(tasks, chip):
    return max(span.end_us for span in timeline.simulate(tasks, chip)) - chip.calibration.startup_us


@pytest.mark.parametrize(("name", "tflops"), [("310", 11), ("310P3", 69.5), ("910B2", 353.9), ("910B4", 270.3)])
def test_a_large_product_nears_the_published_peak(name, tflops):
    chip, task = soc.lookup(name), product(8192, 8192, 8192)
    assert cost.peak_flops(chip) / 1e12 == pytest.approx(tflops, rel=0.005)
    assert 0.97 < task.flops / cost.demand(task, 0, chip).cube / 1e6 / tflops < 1.001


def test_the_cube_works_in_whole_tiles_at_the_rate_of_its_dtype():
    def cube_us(*sizes, **fields):
        return cost.demand(product(*sizes, **fields), 0, SPLIT).cube

    assert cube_us(1, 4096, 4096) == cube_us(16, 4096, 4096)
    assert cube_us(512, 512, 1009) == cube_us(512, 512, 1024) < cube_us(512, 512, 1025)
    rates = [cube_us(8192, 8192, 8192, itemsize=size) / cube_us(8192, 8192, 8192) for size in (1, 4)]
    assert rates == pytest.approx([0.5, 4], rel=0.02)


def test_each_copy_has_a_launch_and_takes_room_in_l2():
    assert cost.demand(product(197, 64, 64, copies=(100, 100)), 0, JOINED).launches == 3
    task = Work(("a",), "vector", (whole(0, 60, "weight"),))
    assert [l2.memory_traffic([task._replace(copies=(size,))], 100) for size in (40, 70)] == [[0], [30]]


def test_results_pass_through_the_vector_unit_on_older_chips():
    assert [cost.demand(product(512, 512, 64), 0, chip).vector > 0 for chip in (JOINED, SPLIT)] == [True, False]


def test_l2_keeps_what_fits():
    def chain(weight, middle):
        first = Work(("a",), "vector", (whole(0, 10, "input"), whole(1, weight, "weight")), (whole(2, middle),))
        return [first, Work(("b",), "vector", (whole(2, middle),), (whole(3, 5, "output"),))]

    assert l2.memory_traffic(chain(30, 40), 100) == [10, 5]
    # The middle displaces the weight, and 50 bytes of itself. The output then displaces 5 more.
    first, second = l2.memory_traffic(chain(30, 150), 100)
    assert first == 10 + 30 + 50
    assert second >= 50 + 5


def test_cube_and_vector_work_overlap_only_on_separate_cores():
    for chip, hidden in ((SPLIT, True), (JOINED, False)):
        pair = [product(4096, 4096, 4096), vector(2**30, stream=1)]
        alone = [length([task], chip) for task in pair]
        assert length(pair, chip) == pytest.approx(max(alone) if hidden else sum(alone), rel=0.03)


def test_streams_share_cores_and_memory():
    small = [product(16, 16, 65536, stream=stream) for stream in range(4)]  # one core each
    assert length(small, SPLIT) == pytest.approx(length(small[:1], SPLIT))
    reading = [product(16, 16, 16, stream=k, reads=(whole(k, 2**32, "input"),)) for k in range(2)]
    chip = SPLIT._replace(l2_gb_per_s=1e9, core=SPLIT.core._replace(unified=2**40))
    assert length(reading, chip) == pytest.approx(2 * length(reading[:1], chip), rel=0.01)


def test_launches_overlap_only_on_free_cores():
    for nbytes, turns in ((8, 1), (2**18, 4)):
        tasks = [vector(nbytes, stream=stream) for stream in range(4)]
        assert length(tasks, JOINED) == pytest.approx(turns * length(tasks[:1], JOINED))


def test_events_and_barriers_order_the_streams():
    tasks = [vector(2**28), vector(8, stream=1), vector(8, stream=1, waits=(0,)), vector(2**20, stream=2)]
    *spans, last = timeline.simulate([*tasks, vector(8, stream=3, is_after_barrier=True)], SPLIT)
    start = SPLIT.calibration.startup_us
    assert [span.start_us for span in spans] == [start, start, spans[0].end_us, start]
    assert last.start_us == max(span.end_us for span in spans)
