"""A capture's summary for a notebook: no script, and the notebook's own colours and fonts."""

from __future__ import annotations

from gpufl.reporters import job_tables, roofline, telemetry, work_tables
from gpufl.reporters.html.templating import render
from gpufl.reporters.outline import Outline
from gpufl.reporters.picks import Entry

_TOP = 10


def notebook_html(summary: Entry) -> str:
    outline = Outline(summary)
    tables = [
        job_tables.unfinished,
        job_tables.time,
        work_tables.kernels,
        work_tables.lines,
        work_tables.ranges,
    ]
    return render(
        "notebook.html",
        outline=outline,
        summary=summary,
        top=_TOP,
        tables=[
            *(table(outline, _TOP) for table in tables),
            roofline.table(summary, _TOP),
            telemetry.table(summary, _TOP),
        ],
    )
