"""A capture laid out as trace viewers want it: named slices on tracks, and arrows between them."""

from gpufl.exporters.trace.layout import Batch, Trace, Track

__all__ = ["Batch", "Trace", "Track"]
