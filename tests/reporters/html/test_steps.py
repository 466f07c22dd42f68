"""The timeline's marks of steps."""

from reporters.html.actions import LABELS_WIDTH, view
from reporters.html.browser import page_of
from support.made_up import write_job
from support.played.training_step import uneven_steps

import gpufl

STEPS_ROW = 56


def test_the_timeline_opens_on_the_typical_step_and_leads_to_a_slow_one(show, tmp_path):
    folder = write_job(tmp_path / "run", uneven_steps())
    summary = gpufl.open(folder).summary()
    start = (summary["steps"]["typical"]["start_ns"] - summary["origin_ns"]) / 1e6
    page = show(page_of(folder))
    assert view(page) == [start - 0.1, start + 1.1]

    page.click("#zoom-all")
    ruler = page.locator("#ruler")
    pixels_per_ms = (ruler.bounding_box()["width"] - LABELS_WIDTH) / 18
    for ms, words in ((2, "step 0 (warm-up)"), (5.5, "step 1"), (12, "step 7 (slow)")):
        place = {"x": LABELS_WIDTH + ms * pixels_per_ms, "y": STEPS_ROW}
        ruler.hover(position=place)
        assert page.text_content("#tooltip b") == words
    ruler.click(position=place)
    assert view(page) == [10.7, 14.3]
    page.click("#zoom-step")
    assert view(page) == [start - 0.1, start + 1.1]
