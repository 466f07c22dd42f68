"""The benchmarks, which run in a worker process.

Each module has `measure(key, harness)`, which checks its own result and returns a Measurement.
"""
