"""The report's section on xids."""
