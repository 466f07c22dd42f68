"""The reader and the writer of captures. docs/format.md describes the files."""
