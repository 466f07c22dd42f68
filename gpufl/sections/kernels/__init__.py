"""The report's section on kernels."""
