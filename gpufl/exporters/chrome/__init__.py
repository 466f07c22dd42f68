"""Chrome's JSON trace format, as PyTorch's profiler writes it."""
