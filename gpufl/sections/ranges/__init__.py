"""The report's section on ranges."""
