"""The selected work, summed by stack within a process (totals.py) and over processes."""
