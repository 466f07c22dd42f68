"""The GPUs themselves: their identity and telemetry, and programs of our own to run on them."""
