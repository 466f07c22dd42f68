"""The report's section on sass."""
