"""The package's templates, scripts and styles."""

from __future__ import annotations

from functools import cache
from importlib.resources import files
from typing import Any

import jinja2

from gpufl.model.verdict import counted
from gpufl.model.wording import duration, number
from gpufl.reporters.old_table import clip, percent, place
from gpufl.reporters.phrases import verdict_in_words


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(lambda name: asset("templates", name)),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    for function in (clip, counted, duration, number, percent, place, verdict_in_words):
        environment.filters[function.__name__] = function
    return environment


def asset(folder: str, *names: str) -> str:
    """Those files, end to end."""
    return "\n".join((files(__package__) / folder / name).read_text("utf-8") for name in names)


def render(template: str, **values: Any) -> str:
    """In ASCII, so that it survives a stream of any encoding. Scripts and styles must be ASCII."""
    html = _environment().get_template(template).render(values)
    return html.encode("ascii", "xmlcharrefreplace").decode()
