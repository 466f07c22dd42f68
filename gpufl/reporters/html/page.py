"""Puts the page together. Each of its three parts has a size, and shrinks until it fits."""

from __future__ import annotations

import base64
import hashlib
import zlib
from collections.abc import Sequence
from typing import TextIO

from gpufl.engine.selection import SelectedCapture
from gpufl.reporters import job_tables, roofline, telemetry, time_remarks, work_tables
from gpufl.reporters.html import roofline_plot, stalls
from gpufl.reporters.html.packing import fitted, pack, scaled
from gpufl.reporters.html.source_data import (
    LONGEST_PATH,
    LONGEST_TEXT,
    metrics_in_words,
    source_section,
)
from gpufl.reporters.html.templating import asset, render
from gpufl.reporters.html.timeline_data import TimelineSection
from gpufl.reporters.old_table import clip
from gpufl.reporters.outline import Outline
from gpufl.reporters.picks import ACTIVITIES, Entry, heaviest_nodes, longest_gaps
from gpufl.sections import lines as source
from gpufl.sections.samples.totals import FEW_SAMPLES

# With the script and the style, these stay under 10 MB.
_TIMELINE_BYTES = 4_000_000
_SOURCE_BYTES = 2_500_000
_TABLES_BYTES = 3_000_000

_MOST_ROWS = 2000  # of a table
_MOST_LISTINGS = 12  # when the user chose none; each may take nvdisasm a second or more
_LONGEST_FULL_NAME = 500_000  # far past any real name; it keeps one row within the budget
_SCRIPTS = (
    "dom.js", "wording.js", "packing.js", "theme.js", "search.js",
    "tables.js", "tree_table.js", "kernels.js", "source.js",
    "telemetry_model.js", "telemetry_paint.js", "telemetry_details.js",
    "timeline_model.js", "timeline_paint.js", "timeline_details.js", "timeline_input.js",
    "timeline.js", "navigation.js", "main.js",
)  # fmt: skip
_STYLES = (
    "theme.css", "page.css", "tables.css", "table_layouts.css", "charts.css", "timeline.css",
    "source.css",
)  # fmt: skip


def write_html(
    view: SelectedCapture, summary: Entry, listings: Sequence[Entry] | None, stream: TextIO
) -> None:
    """Without `listings`, it lists the kernels that have findings or the most samples."""
    outline = Outline(summary)
    measured = _worth_listing(summary)
    unlisted = 0
    if listings is None:
        listings = source.listings(view, measured[:_MOST_LISTINGS]) if measured else []
        unlisted = len(measured[_MOST_LISTINGS:])
    timeline = TimelineSection(view, outline)
    parts = {
        "timeline": fitted(_TIMELINE_BYTES, timeline.render),
        "source": source_section(outline, listings, unlisted, _SOURCE_BYTES),
        "script": asset("script", *_SCRIPTS),
        "style": asset("style", *_STYLES),
    }
    digest = base64.b64encode(hashlib.sha256(parts["script"].encode()).digest()).decode()
    listed = {listing["name"] for listing in listings}

    def whole_page(scale: float) -> str:
        top = scaled(_MOST_ROWS, scale)
        kernels = _kernels_shown(summary, listed, top)
        sampled = sorted(
            (kernel for kernel in kernels if kernel["samples"]), key=lambda each: -each["samples"]
        )[: scaled(200, scale)]
        return render(
            "page.html",
            outline=outline,
            summary=summary,
            top=top,
            job=job_tables,
            telemetry=telemetry,
            roofline=roofline.table(summary, top),
            roofline_plot=roofline_plot,
            work=work_tables,
            remarks=time_remarks,
            kernels=kernels,
            kernel_data=pack({outline.kernel_index[k["name"]]: _details(k) for k in kernels}),
            sampled=sampled,
            listed=listed,
            stalls=stalls,
            few_samples=FEW_SAMPLES,
            activities=ACTIVITIES,
            heaviest_nodes=heaviest_nodes,
            longest_gaps=longest_gaps,
            longest_path=LONGEST_PATH,
            script_digest=digest,
            **parts,
        )

    page = fitted(_TABLES_BYTES + sum(map(len, parts.values())), whole_page)
    # The browser keeps views under this id, so a new report at the same path gets none of them.
    report_id = f"{zlib.crc32(page.encode()):08x}"
    stream.write(page.replace("<body>", f'<body data-report="{report_id}">', 1))


def _worth_listing(summary: Entry) -> list[str]:
    blamed = {finding["kernel"] for finding in summary["findings"] or ()}
    kernels = [each for each in summary["kernels"] if each["samples"] or each["inst_executed"]]
    kernels.sort(key=lambda each: (each["name"] not in blamed, -(each["samples"] or 0)))
    return [kernel["name"] for kernel in kernels]


def _kernels_shown(summary: Entry, listed: set[str], top: int) -> list[Entry]:
    """Those that something links to, and then the costliest."""
    linked = listed | {finding["kernel"] for finding in summary["findings"] or ()}
    kernels = summary["kernels"]
    by_need = sorted(range(len(kernels)), key=lambda at: kernels[at]["name"] not in linked)
    return [kernels[at] for at in sorted(by_need[:top])]


def _details(kernel: Entry) -> Entry:
    shapes = [each for each in kernel["variants"] if each["grid"]]
    return {
        "name": clip(kernel["name"], _LONGEST_FULL_NAME),
        "family": kernel["family"],
        "times": [kernel["own_ns"], kernel["total_ns"]],
        "shape": kernel["shape"],
        "occupancy": kernel["occupancy"],
        "variants": shapes[:8],
        "variantCount": len(shapes),
        "lines": [
            [
                clip(each["file"], LONGEST_PATH),
                each["line"],
                each["samples"],
                clip(each["text"] or "", LONGEST_TEXT),
            ]
            for each in (kernel["lines"] or [])[:3]
        ],
        "metrics": metrics_in_words(kernel),
    }
