"""The report's section on time."""
