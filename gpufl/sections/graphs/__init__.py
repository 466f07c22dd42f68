"""The report's section on graphs."""
