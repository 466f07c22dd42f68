"""A capture's summary for a notebook. It has no script or style sheet, so it takes its theme."""

from __future__ import annotations

from gpufl.model.table import Place
from gpufl.reporters.contents import Contents
from gpufl.reporters.html.templating import render
from gpufl.reporters.overview import time_spent
from gpufl.sections.summary import Summary

_TOP = 10


def notebook_html(summary: Summary) -> str:
    contents = Contents(summary, _TOP)
    spent, details = time_spent(contents.report), contents.tables(Place.DETAILS)
    return render(
        "notebook.html",
        report=contents.report,
        contents=contents,
        alerts=contents.tables(Place.ALERT),
        tables=[
            *([spent.table()] if spent else []),
            *contents.tables(Place.LEADING),
            *contents.tables(Place.BODY),
            *(table for table in details if table.brief),
        ],
        folded=[table for table in details if not table.brief],
    )
