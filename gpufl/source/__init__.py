"""Cubins, their line tables and SASS, and the source files that they name."""
