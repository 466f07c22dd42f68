"""What the browser tests do to a page, and read from it."""

import re

import pytest

LABELS_WIDTH, FIRST_ROW, SECOND_ROW = 150, 14, 36
MILLISECONDS = {"ns": 1e-6, "us": 1e-3, "ms": 1, "s": 1e3}


def view(page):
    """Return the period that the timeline shows, in milliseconds."""
    times = re.findall(r"([\d.]+)([a-z]+)", page.text_content("#view"))
    return pytest.approx([float(value) * MILLISECONDS[unit] for value, unit in times], abs=0.11)


def point(page, milliseconds, y):
    """Return where that time is on the screen while all 10 ms are in view."""
    page.locator("#tracks").scroll_into_view_if_needed()
    box = page.locator("#tracks canvas").bounding_box()
    return box["x"] + LABELS_WIDTH + (box["width"] - LABELS_WIDTH) * milliseconds / 10, box["y"] + y


def pixel(page, milliseconds, y):
    script = """async (canvas, [left, share, y]) => {
        await new Promise(requestAnimationFrame);
        const copy = new OffscreenCanvas(1, 1).getContext("2d");
        copy.drawImage(canvas, -Math.round(left + (canvas.width - left) * share), -y);
        return [...copy.getImageData(0, 0, 1, 1).data];
    }"""
    return page.eval_on_selector("#tracks canvas", script, [LABELS_WIDTH, milliseconds / 10, y])


def press(page, keys):
    for key in keys.split():
        page.keyboard.press(key)


def kernels(page):
    return page.locator("#kernels tr:not([hidden]) .opener").all_text_contents()


def shown(page, table):
    """Return the text of each cell of the rows that show in that table."""
    rows = page.locator(f"{table} >> tbody > tr:not([hidden], .kernel-details)")
    return rows.evaluate_all("rows => rows.map(row => [...row.cells].map(c => c.textContent))")
