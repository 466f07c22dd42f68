"""The stacks that launched a process's work, as one tree of frames.

frames.py reads and checks the stored tree, owners.py says whose code each frame is, and tree.py
derives each stack's line and module. totals.py sums the selected work by frame, and merging.py
joins the trees of several processes.
"""
