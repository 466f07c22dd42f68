"""The report's section on processes."""
