"""The measurements of `gpufl bench`. Only worker.py and what it imports touch CUDA."""
