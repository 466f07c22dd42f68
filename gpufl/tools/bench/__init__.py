"""`gpufl bench`: measure the ceilings of one GPU. command.py is the entry point.

The command's own process never touches CUDA. Worker processes run the modules in measurements/, so
a benchmark that faults, aborts or hangs loses only its own result.
"""
