"""The forms of `gpufl monitor`: the live view, snapshots, rows and Prometheus metrics."""
