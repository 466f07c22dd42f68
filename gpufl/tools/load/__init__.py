"""`gpufl load`: keep one part of a GPU busy at a time, and check that its telemetry shows it.

A regime is a kind of load, such as `tensor` or `pcie`. A phase is the time for which one regime is
held, and a cycle is one phase of each chosen regime. command.py is the entry point.
"""
