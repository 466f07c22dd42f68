"""The report as one HTML file that needs no network, and as a notebook's summary."""

from gpufl.reporters.html.notebook import notebook_html
from gpufl.reporters.html.page import write_html

__all__ = ["notebook_html", "write_html"]
