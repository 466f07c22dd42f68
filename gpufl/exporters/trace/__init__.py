"""A capture laid out as trace viewers want it: named slices on tracks, and arrows between them."""
