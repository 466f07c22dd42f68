"""The report's section on samples."""
