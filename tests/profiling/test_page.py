"""The page, opened from a file in Chromium."""

import os
import shutil

import pytest

from ge.profiling import page as pages
from tests.profiling import models

pytestmark = pytest.mark.models


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    found = filter(
        None, map(shutil.which, (os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome"))
    )
    path = next(found, None) or pytest.fail("install Chromium, or give its path in CHROMIUM")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a profile's page, which must then neither report an error nor ask for anything."""
    path, page, troubles = tmp_path / "page.html", browser.new_page(offline=True), []
    for event in ("pageerror", "console", "dialog"):
        page.on(event, lambda trouble: troubles.append(trouble))
    page.on("request", lambda request: request.url == path.as_uri() or troubles.append(request))

    def open_page(profile):
        path.write_text(pages.render(profile), encoding="utf-8")
        page.goto(path.as_uri())
        return page

    yield open_page
    page.close()
    assert troubles == []


@pytest.fixture(scope="module")
def branches():
    return models.branches_profile()


def column(page, number):
    return page.locator(f"#rows td:nth-child({number})").all_text_contents()


def marks(page, plot):
    return page.evaluate(f"plots.{plot}.marks.map((mark) => ({{...mark, about: mark.about.task.name}}))")


def middle(mark):
    return {"x": mark["x"] + mark["width"] / 2, "y": mark["y"] + mark["height"] / 2}


def test_the_page_gives_the_low_and_the_high_figure(opened, branches):
    page = opened(branches | {"estimated": branches["estimated"] | {"low_us": 81.0, "high_us": 1230.0}})
    assert page.locator("#estimated-range").text_content() == "Low 81\u00a0µs, high 1.2\u00a0ms"


def test_the_charts_draw_each_task_and_buffer_to_scale(opened, branches):
    page, tasks = opened(branches), branches["estimated"]["tasks"]
    boxes = marks(page, "timeline")
    scale = boxes[0]["width"] / tasks[0]["us"]
    starts = [(task["start_us"] - branches["estimated"]["startup_us"]) * scale for task in tasks]
    assert [box["x"] - boxes[0]["x"] for box in boxes] == pytest.approx(starts)
    assert len({box["y"] for box in boxes}) == branches["estimated"]["streams"] > 1
    assert len(marks(page, "roofline")) == len(tasks)
    buffers = branches["memory"]["buffers"]
    boxes = marks(page, "memory")[len(branches["measured"]["tasks"]) :][: len(buffers)]
    scale, bottom = boxes[0]["height"] / buffers[0]["bytes"], page.evaluate("plots.memory.bottom")
    assert [(bottom - box["y"]) / scale for box in boxes] == pytest.approx([b["offset"] + b["bytes"] for b in buffers])
    assert "not measured" in page.inner_text("#estimated")
    assert "estimated" not in page.inner_text("#measured").lower()


def test_names_stay_text_and_a_click_selects_on_both_sides(opened, branches):
    page = opened(branches)
    (box,) = (mark for mark in marks(page, "timeline") if mark["about"] == models.HOSTILE)
    page.click("#timeline", position=middle(box))
    for selector in ("h1", "#tooltip h3", "#selection h3", "tr.selected td:nth-child(2)"):
        assert page.text_content(selector) == models.HOSTILE
    page.click("#tab-measured")
    assert page.text_content("tr.selected td:nth-child(2)") == models.HOSTILE
    assert page.locator("b, img").count() == 0
    page.keyboard.press("Escape")
    assert page.locator("tr.selected").count() == 0


def test_the_table_sorts_and_filters(opened, branches):
    page, tasks = opened(branches), branches["estimated"]["tasks"]
    for sign in (-1, 1):
        page.get_by_role("button", name="Start").click()
        assert column(page, 2) == [task["name"] for task in sorted(tasks, key=lambda task: sign * task["start_us"])]
    page.fill("#filter", "</SCRIPT>")
    assert column(page, 2) == [models.HOSTILE]


def test_dragging_zooms(opened, branches):
    page = opened(branches)
    whole = marks(page, "timeline")
    left, right = ({"x": whole[0]["x"] + whole[0]["width"] * share, "y": 10} for share in (0.2, 0.8))
    page.drag_and_drop("#timeline", "#timeline", source_position=left, target_position=right)
    assert [mark["about"] for mark in marks(page, "timeline")] == [whole[0]["about"]]
    page.click("#timeline-reset")
    assert marks(page, "timeline") == whole


def test_thousands_of_tasks_need_few_rows(opened, branches):
    copies, profile = 1000, dict(branches)
    for side, total in (("estimated", "us"), ("measured", "stepped_us")):
        period = branches[side][total]
        tasks = [t | {"start_us": t["start_us"] + k * period} for k in range(copies) for t in branches[side]["tasks"]]
        profile[side] = branches[side] | {"tasks": tasks, total: period * copies}
    profile["memory"] = branches["memory"] | {"live": branches["memory"]["live"] * copies}
    page, count = opened(profile), len(profile["estimated"]["tasks"])
    assert page.evaluate("plots.timeline.marks.length") == count >= 5000
    page.get_by_role("button", name="#").click()
    assert column(page, 1)[0] == str(count - 1)
    page.evaluate("document.getElementById('scroller').scrollTop = 1e9")
    page.locator("#rows td:first-child").get_by_text("0", exact=True).click()
    assert page.locator("#rows tr").count() < 50


def test_a_loop_shows_its_runs_and_its_assumption(opened):
    page = opened(models.loop_profile())
    assert "runs once" in page.inner_text("#estimated-note")
    page.select_option("#memory-axis", "order")
    page.click("#tab-measured")
    assert "7" in column(page, 5)


def test_a_model_may_have_no_tasks(opened):
    page = opened(models.empty_profile())
    assert page.inner_text("#row-count") == "0 tasks"
    assert not any(word in page.inner_text("body") for word in ("NaN", "undefined", "null"))


def test_a_phone_needs_no_sideways_scrolling_and_has_room_for_names(opened, branches):
    page = opened(branches)
    page.set_viewport_size({"width": 360, "height": 800})
    page.locator("#rows tr", has_text="bold").click()
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.locator("#selection dd").first.bounding_box()["width"] > 150


def test_the_roofs_labels_fit_above_tasks_that_are_far_below(opened):
    page = opened(models.loop_profile())
    heights = page.evaluate("""() => {
        const found = [], plot = plots.roofline;
        plot.text = (words, x, y) => words.endsWith("FLOP/s") && found.push(y);
        plot.draw();
        return found;
    }""")
    assert min(heights) >= 8
