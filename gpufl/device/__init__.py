"""Access to the GPUs: their identity and telemetry through NVML, their peak rates, and CUDA."""
