"""`gpufl load`: regimes that each keep one part of a GPU busy, and checks of what NVML saw."""
