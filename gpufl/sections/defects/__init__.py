"""The report's section on defects."""
