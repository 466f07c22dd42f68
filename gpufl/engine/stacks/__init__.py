"""The stacks that launched a process's work, as one tree of frames.

frames.py reads and checks the stored tree, origins.py splices source into it, owners.py says whose
code each frame is, and tree.py derives each stack's line and module. The sums of work by stack are
in engine/profiles/.
"""
