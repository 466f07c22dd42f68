"""The report's section on host_calls."""
