"""Writes a capture for trace viewers, a window of slices at a time."""
