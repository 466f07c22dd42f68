"""The report's section on telemetry."""
