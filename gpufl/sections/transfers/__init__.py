"""The report's section on transfers."""
