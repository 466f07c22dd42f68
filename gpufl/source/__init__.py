"""Reads cubins: their functions, line tables and SASS, and the source files that they name."""
