"""PC samples and SASS counts, joined to instructions and to source lines. See docs/source.md."""

from gpufl.sections.lines.lines import lines_by_kernel
from gpufl.sections.lines.listing import listings
from gpufl.sections.lines.missing_cubins import check_cubins

__all__ = ["check_cubins", "lines_by_kernel", "listings"]
