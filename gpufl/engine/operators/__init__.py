"""PyTorch's operators, which --ops records at the inner end of each stack.

inputs.py reads the text of their inputs, and costs.py counts their FLOPs and bytes. charges.py says
which operator each stack's work belongs to, and totals.py sums a process's selected work by that.
"""
