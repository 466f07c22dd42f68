"""`gpufl monitor`: sample the GPUs at an interval, and pass each tick to the chosen outputs.

command.py is the entry point. The outputs are live.py, tables.py, rows.py and prometheus.py.
"""
