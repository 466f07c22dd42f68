"""The report's section on ranks."""
