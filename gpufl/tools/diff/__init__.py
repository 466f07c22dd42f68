"""What changed between two sets of captures. docs/comparing.md explains the statistics."""

from gpufl.tools.diff.comparison import compare
from gpufl.tools.diff.measurement import Measurement, measure
from gpufl.tools.diff.rules import Rules

__all__ = ["Measurement", "Rules", "compare", "measure"]
